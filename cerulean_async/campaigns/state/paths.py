"""Where the database is, and the two files beside it: its owner's lock, and a request to cancel."""

from pathlib import Path

import filelock


def state_file_for(campaign_file: Path) -> Path:
    return _beside(campaign_file.resolve(), ".db")


def cancel_request(state_file: Path) -> Path:
    """The file that tells the current run, or else the next, of a cancel. It is empty, and so fits on a full disk."""
    return _beside(state_file, ".cancel")


def owner_lock(state_file: Path) -> filelock.BaseFileLock:
    """The lock of the one process that may write to the database. It ends with that process."""
    return filelock.FileLock(_beside(state_file.resolve(), ".lock"), thread_local=False)


def is_owned(state_file: Path) -> bool:
    try:
        with owner_lock(state_file).acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # Nobody can run a campaign in a folder that may only be read, such as an archive.
        return False


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)

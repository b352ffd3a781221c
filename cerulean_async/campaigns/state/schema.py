"""The database's format: its version, and how it is recognised and created. The tables are in `schema.sql`."""

import secrets
from importlib import resources
from pathlib import Path
from sqlite3 import Connection

from cerulean_async.campaigns.errors import CampaignStateError

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"Ceru")


def has_tables(db: Connection, path: Path) -> bool:
    """Whether the database has been set up. It raises for one of another program, or of another version."""
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        return False
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise CampaignStateError(f"{path} is some other program's database; move it, or rename the campaign file")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
        raise CampaignStateError(
            f"{path} has format {version}, and this version reads {VERSION}; upgrade cerulean-async"
        )
    return True


def create_tables(db: Connection) -> None:
    """Set up an empty database in one transaction, and give its campaign a random id."""
    schema = resources.files(__package__).joinpath("schema.sql").read_text("ascii")
    db.executescript(f"BEGIN; PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {VERSION}; {schema}")
    db.execute("INSERT INTO campaign (id) VALUES (?)", [secrets.token_hex(6)])
    db.commit()

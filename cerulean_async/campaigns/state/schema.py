"""The database's format: how it is recognised, created and migrated. The tables are in `schema.sql`."""

import secrets
from importlib import resources
from pathlib import Path
from sqlite3 import Connection

from cerulean_async.campaigns.errors import CampaignStateError

VERSION = 2
_APPLICATION_ID = int.from_bytes(b"Ceru")


def has_tables(db: Connection, path: Path) -> bool:
    """Whether the database has been set up. It raises for one of another program, or of a later version."""
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        return False
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise CampaignStateError(f"{path} is some other program's database; move it, or rename the campaign file")
    if not 1 <= (version := version_of(db)) <= VERSION:
        raise CampaignStateError(
            f"{path} has format {version}, and this version reads 1 to {VERSION}; upgrade cerulean-async"
        )
    return True


def version_of(db: Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: Connection) -> None:
    """Bring the tables up to today's version. Each step is one transaction, so a crash leaves a whole database."""
    for version in range(version_of(db) + 1, VERSION + 1):
        db.executescript(f"BEGIN IMMEDIATE; {_script(f'to_version_{version}')} PRAGMA user_version = {version}; COMMIT")


def create_tables(db: Connection) -> None:
    """Set up an empty database in one transaction, and give its campaign a random id."""
    schema = _script("schema")
    db.executescript(f"BEGIN; PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {VERSION}; {schema}")
    db.execute("INSERT INTO campaign (id) VALUES (?)", [secrets.token_hex(6)])
    db.commit()


def _script(name: str) -> str:
    return resources.files(__package__).joinpath(f"{name}.sql").read_text("ascii")

"""Reading the file of a batch script, here or on a cluster."""

from pathlib import Path

from cerulean_async.files.path import RemotePath


async def read_script(script: Path | RemotePath) -> str:
    raise NotImplementedError

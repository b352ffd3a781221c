"""Building worker.zip, which a job runs. It holds `node/`, cloudpickle, and the caller's own modules."""

import functools
import importlib.util
import io
import marshal
import zipfile
from collections.abc import Mapping
from importlib import resources
from pathlib import PurePosixPath

from cerulean_async.functions.node import worker
from cerulean_async.functions.packing.own_code import try_compile

# The header of a .pyc file that Python loads without looking for its source (PEP 552).
_PYC_HEADER = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


def build_worker_zip(sources: Mapping[str, bytes]) -> bytes:
    """`sources` has the caller's own files, by their names in the archive."""
    buffer = io.BytesIO(_zip_without_sources())
    with zipfile.ZipFile(buffer, "a", zipfile.ZIP_DEFLATED) as archive:
        # Without an entry of its own, a package that has no __init__.py is not found.
        for folder in {str(parent) for name in sources for parent in PurePosixPath(name).parents[:-1]}:
            archive.mkdir(folder)
        for name, source in sources.items():
            archive.writestr(name, source)
    return buffer.getvalue()


@functools.cache
def _zip_without_sources() -> bytes:
    """The part that all maps share. The worker and cloudpickle are compiled here, once, instead of in every job."""
    node = resources.files("cerulean_async.functions.node")
    modules = {f"{worker.NAME_ON_NODES}.py": node / "worker.py"}
    modules |= {f"cloudpickle/{file.name}": file for file in resources.files("cloudpickle").iterdir()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", (node / "boot.py").read_bytes())
        for name, file in modules.items():
            if name.endswith(".py"):
                archive.writestr(f"{name}c", _PYC_HEADER + marshal.dumps(try_compile(file.read_bytes(), name)))
    return buffer.getvalue()

"""The `__main__` of worker.zip: it checks the version of Python, and then starts the worker.

Pickled code crashes other versions of Python, so this file must run on all of them, and uses no modern syntax.
"""

import os
import platform
import struct
import sys
import zlib

if __name__ == "__main__":
    folder, chunk_name, wanted = sys.argv[1:4]
    descriptor = os.environ.pop("CERULEAN_RESULTS_FD", None)
    output = os.fdopen(int(descriptor), "wb") if descriptor else open(os.path.join(folder, chunk_name + ".out"), "ab")  # noqa: SIM115
    found = platform.python_implementation() + " " + ".".join(map(str, sys.version_info[:2]))
    if found != wanted:
        text = (found + " (" + sys.executable + ")").encode("ascii", "replace")
        with output:
            # This is a `WRONG_PYTHON` frame, in the format of worker.py.
            output.write(struct.pack("<cQI", b"V", len(text), zlib.crc32(text) & 0xFFFFFFFF) + text)
        sys.exit("cerulean: this is " + found + ", but the function was pickled by " + wanted)
    sys.exit(__import__("cerulean_worker").main(folder, output, *map(int, sys.argv[4:])))

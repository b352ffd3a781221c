"""The `__main__` of worker.zip. Pickled code crashes other versions of Python, so this must run on all of them."""

import os
import struct
import sys
import zlib

if __name__ == "__main__":
    import platform

    folder, task, wanted = sys.argv[1:4]
    found = platform.python_implementation() + " " + ".".join(map(str, sys.version_info[:2]))
    if found != wanted:
        words = (found + " (" + sys.executable + ")").encode("ascii", "replace")
        with open(os.path.join(folder, task + ".out"), "ab") as output:  # One frame, as in worker.py.
            output.write(struct.pack("<cQI", b"V", len(words), zlib.crc32(words) & 0xFFFFFFFF) + words)
        sys.exit("cerulean: this is " + found + ", but the function was pickled by " + wanted)
    sys.exit(__import__("cerulean_worker").main(folder, task, *map(int, sys.argv[4:])))

"""The `__main__` of program.zip: it checks that this Python will do, and then runs the scheduler or a worker.

This file must run on every version of Python, and so uses no modern syntax.
"""

import json
import os
import platform
import sys
import time

if __name__ == "__main__":
    age, wanted, role, options = sys.argv[1:]
    started_at = time.time() - int(age)
    found = platform.python_implementation() + " " + ".".join(map(str, sys.version_info[:2]))
    if found != wanted:
        sys.exit(
            "cerulean: " + sys.executable + " is " + found + ", but your program runs on " + wanted + ". "
            "Point `python` at a matching interpreter, or load one in the job's `setup`."
        )
    try:
        __import__("distributed")
    except ImportError as error:
        sys.exit(
            "cerulean: " + sys.executable + " cannot import Dask: " + str(error) + ". "
            "Install dask[distributed] in it, or pass `requirements` to have an environment built."
        )
    main = __import__("cerulean_" + role).main
    # As with `python -m`, tasks can import the modules in the working directory.
    sys.path.insert(0, os.getcwd())
    main(os.path.dirname(sys.argv[0]), started_at, **json.loads(options))

"""Runs pip with the cluster's values for markers. It takes pip's place, those values, and pip's arguments.

`pip download --platform` chooses wheels for another machine, but still judges `sys_platform == "linux"` by this one.
"""

import importlib
import json
import runpy
import sys
from typing import Any


def main() -> None:
    pip, values = sys.argv[1], json.loads(sys.argv[2])
    del sys.argv[1:3]
    sys.path.insert(0, pip)
    marker = importlib.import_module("pip._vendor.packaging.markers").Marker
    evaluate = marker.evaluate

    def evaluate_for_cluster(self: Any, environment: Any = None, *args: Any, **kwargs: Any) -> Any:
        return evaluate(self, {**(environment or {}), **values}, *args, **kwargs)

    marker.evaluate = evaluate_for_cluster
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()

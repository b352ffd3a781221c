"""Running a map on a scheduler. `calls.py` is the way in, and `map_run.py` has the main loop."""

"""The decisions of a run, tested with no jobs, no files and a clock that is just a number."""

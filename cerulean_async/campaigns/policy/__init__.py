"""The decisions of a run: which cluster gets a task, what is moved or retried, and when a stage stops.

Nothing here does I/O or reads a clock. `run/` passes the time in, and carries the decisions out.
"""

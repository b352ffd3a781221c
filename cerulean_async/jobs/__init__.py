"""What a job is and what became of it, as plain data, and the checks of callers' values that every layer uses.

A caller writes a `JobDescription`, a submit freezes it into a `JobSpec`, and a `JobInfo` says how the job stands.
"""

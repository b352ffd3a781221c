"""A stand-in for the commands of OpenPBS 23.06.06.

It has `qsub`, `qstat -f` for jobs, queues and the server, `qdel`, `qhold`, `qrls`, `qsig`, `qrerun` and `pbsnodes -av`.
Its settings are `job_history_enable`, `max_array_size`, `max_queued` for each user, and `operators`, which makes every
user one. Like the real server, it goes down on a qdel that names a range of tasks beside another job.
"""

PROGRAMS = ("qsub", "qstat", "qdel", "qhold", "qrls", "qsig", "qrerun", "pbsnodes")
DEFAULTS = {"job_history_enable": 1, "max_array_size": 10_000}

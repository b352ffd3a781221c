"""A stand-in for the commands of Torque 6.1.3.

It has `qsub`, `qstat -x`, `qstat -Q -f`, `qdel`, `qhold`, `qrls`, `qsig`, `pbsnodes -x` and `qmgr -c 'list server'`.
Its settings are `keep_completed`, `max_job_array_size`, `max_user_queuable` and `idle_slot_limit`.
"""

PROGRAMS = ("qsub", "qstat", "qdel", "qhold", "qrls", "qsig", "pbsnodes", "qmgr")
DEFAULTS = {"keep_completed": 300}

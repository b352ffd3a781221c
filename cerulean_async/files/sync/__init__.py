"""A `copy` that takes only some files, or removes some.

`scanning` lists both trees through a `side` (`disk_side`, `remote_side`), and leaves out what `rules` exclude. `plan`
compares the two lists, and does no I/O. `run` carries the plan out, with `transfer/` and, for large files, `resuming`.
"""

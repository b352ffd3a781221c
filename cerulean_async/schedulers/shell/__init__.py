"""The shell code that runs on the cluster. It must work on bash 3.2, and names its own things `cr_*`.

`job/` runs inside a job, `login/` on the login node at a client's request, and the files here in both places.
"""

from cerulean_async.terminals import shell_file


def shell_code(*names: str) -> str:
    """The text of these shell files, one after the other."""
    return "".join(shell_file(__name__, name) for name in names)

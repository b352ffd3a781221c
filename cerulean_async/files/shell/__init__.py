"""The shell code that works on files on the cluster. `files.scripts` sends it, and it must run on bash 3.2."""

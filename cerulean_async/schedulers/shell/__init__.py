"""The shell code that runs on the cluster. It must work on bash 3.2, and names its own things `cr_*`."""

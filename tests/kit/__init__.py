"""Tools for tests and benchmarks: the testbed, and ways to break it.

- Places to run: `testbed` (the shared daemons), `clusters` (the `cluster` fixture), `private`, `sshd` and `site`.
- Faults: `relay` (the link), `shims` (scheduler commands), `disks`, `cancelling` and `client` (a process to kill).
- Observing: `waiting`, `watching` (one job), `witness` (how often jobs ran) and `processes`.
- Other set-ups: `alias` (a user's machine), `tools` (other sites' programs) and `releases` (earlier versions).
- Without jobs: `virtual_time`, `model_cluster` and `status_machine`.
"""

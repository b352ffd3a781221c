"""Files on any terminal: `RemotePath` (in `path`) and `copy` (in `copying`, with its parts in `transfer/` and `sync/`).

Both call the bash functions in `shell/` through the terminal's transport, so a cluster needs no SFTP.
"""

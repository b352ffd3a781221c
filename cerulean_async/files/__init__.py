"""Files on any terminal: `RemotePath` and `copy`."""

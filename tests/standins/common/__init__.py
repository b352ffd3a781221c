"""What the stand-ins share: the file that plays the server, the node that runs jobs, and the frame of a command."""

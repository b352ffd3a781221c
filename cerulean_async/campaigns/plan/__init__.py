"""From stages to tasks, and from a task to the description of its job. Nothing here contacts a cluster."""

"""The files that say, on the cluster, what was submitted and what became of it. docs/record.md has the format."""

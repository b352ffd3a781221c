"""Turning a function and its items into the files that a map uploads. All of it blocks, so it runs in a thread."""

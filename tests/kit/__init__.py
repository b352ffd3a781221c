"""Tools for tests and benchmarks: the testbed, and ways to break it."""

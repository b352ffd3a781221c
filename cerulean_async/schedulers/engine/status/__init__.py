"""Where a job stands. `rules.decide` says so from `evidence`, and the other modules fetch that and act on it."""

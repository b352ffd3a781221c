"""The HTML report, tested on databases that are written directly, with no jobs and no browser."""

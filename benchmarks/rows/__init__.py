"""The rows of the table. Each takes the relay's ssh_config and a number of repeats, and yields its lines."""

from benchmarks.rows import calling, cleaning, copying, submitting, waiting

ROWS = {
    row.__name__.replace("_", "-"): row
    for module in (submitting, waiting, cleaning, copying, calling)
    for row in module.ROWS
}

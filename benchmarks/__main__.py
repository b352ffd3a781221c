"""cerulean_async beside its peers, on real Slurm over SSH at a 50 ms round trip.

    make bench [ARGS="--repeats 5 serial status"]

It prints a Markdown table of medians, and exits with 1 unless every target is met. docs/performance.md has the method.
"""

import argparse
import asyncio
import os
import sys
import time

from benchmarks.bench import DELAY
from benchmarks.rows import ROWS
from tests.kit import testbed
from tests.kit.relay import relay_process

COLUMNS = {"Work": 44, "Ours": 38, "Peers": 52, "Floor": 6, "Ratio": 30, "Target": 26, "Met": 3}


def show(cells):
    print("|", " | ".join(cell.ljust(width) for cell, width in zip(cells, COLUMNS.values(), strict=True)), "|")


async def measure(row, ssh_config, repeats):
    all_met = True
    async for line in row(ssh_config, repeats):
        show([*line[:-1], "" if not line.target else "yes" if line.met else "NO"])
        all_met &= line.met
    return all_met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; by default all")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(ROWS)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not (testbed.is_up("sshd") and testbed.is_up("slurm")):
        parser.error("it needs the testbed's sshd and Slurm, which `make bench` starts as root on Debian")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, round trip {2000 * DELAY:.0f} ms\n")
    show(COLUMNS)
    show("-" * width for width in COLUMNS.values())
    began = time.monotonic()
    with relay_process(DELAY) as ssh_config:
        met = [asyncio.run(measure(ROWS[name], ssh_config, options.repeats)) for name in options.rows or ROWS]
    print(f"\n{sum(met)} of {len(met)} rows met their targets, in {time.monotonic() - began:.0f} s")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

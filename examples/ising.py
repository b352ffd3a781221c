"""Find the temperature at which a two-dimensional magnet loses its order, with one simulation for each temperature.

    python examples/ising.py                                # on this machine
    python examples/ising.py slurm+ssh://HOST --size 64     # on a cluster

Stop it at any time: the jobs go on, and the same command picks them up again.
CERULEAN_PREFIX, CERULEAN_SSH_CONFIG and CERULEAN_STATE_DIRECTORY set those arguments of `connect`.
"""

import argparse
import asyncio
import functools
import math
import os
import random
import statistics
from dataclasses import dataclass

from cerulean_async import FunctionPool, JobDescription, connect

TEMPERATURES = [1.6, 1.9, 2.1, 2.3, 2.5, 2.7, 3.0, 3.5]
EXACT = 2 / math.log(1 + math.sqrt(2))  # For an infinite lattice.


@dataclass
class Measurement:
    temperature: float
    magnetisation: float
    susceptibility: float


def simulate(temperature, *, size, sweeps):
    """The Ising model with helical boundaries, by the Metropolis algorithm. This is what runs on the nodes."""
    generator, sites = random.Random(temperature), size * size
    neighbours = [[(site + step) % sites for step in (1, -1, size, -size)] for site in range(sites)]
    spins, samples = [1] * sites, []
    for _ in range(sweeps):
        for site in generator.choices(range(sites), k=sites):
            cost = 2 * spins[site] * sum(spins[other] for other in neighbours[site])
            if cost <= 0 or generator.random() < math.exp(-cost / temperature):
                spins[site] *= -1
        samples.append(abs(sum(spins)) / sites)
    settled = samples[sweeps // 5 :]
    return Measurement(temperature, statistics.fmean(settled), statistics.pvariance(settled) * sites / temperature)


async def main(url, python, size, sweeps):
    names = ("prefix", "ssh_config", "state_directory")
    settings = {name: value for name in names if (value := os.environ.get(f"CERULEAN_{name.upper()}"))}
    async with connect(url, **settings) as scheduler:
        pool = FunctionPool(scheduler, python=python, job=JobDescription(memory="200M", time_reserved=3600))
        key = f"ising-{size}-{sweeps}"
        simulation = functools.partial(simulate, size=size, sweeps=sweeps)
        measurements = await pool.map(simulation, TEMPERATURES, key=key, progress=True)
        for each in measurements:
            print(f"T = {each.temperature:.1f}  m = {each.magnetisation:.2f}  {'#' * round(40 * each.magnetisation)}")
        peak = max(measurements, key=lambda each: each.susceptibility)
        print(f"The susceptibility peaks at T = {peak.temperature}; on an infinite lattice it does at {EXACT:.2f}.")
        await pool.forget(key)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", nargs="?", default="direct")
    parser.add_argument("--python", help="how to start Python on the nodes")
    parser.add_argument("--size", type=int, default=16)
    parser.add_argument("--sweeps", type=int, default=1000)
    asyncio.run(main(**vars(parser.parse_args())))

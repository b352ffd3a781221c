"""Find the temperature at which a magnet loses its order: upload, an array ensemble, a dependent analysis, download.

    python examples/simulation/run.py slurm+ssh://alpha

The cluster needs python3. CERULEAN_PREFIX and CERULEAN_SSH_CONFIG are passed on to `connect`.
"""

import argparse
import asyncio
import os
import sys
import uuid
from pathlib import Path

from cerulean_async import JobDescription, Outcome, RemotePath, Scheduler, connect, copy

TEMPERATURES = [1.5, 2.0, 2.4, 3.0, 4.0]


async def simulate(scheduler: Scheduler, work: RemotePath, results: Path) -> None:
    await copy(Path(__file__).parent / "model", work)

    ensemble = await scheduler.submit_many(
        JobDescription(
            name="ising",
            command="python3 ising.py",
            arguments=[temperature, seed],
            working_directory=str(work),
            stdout_file=f"results/runs/{temperature}.json",
            time_reserved=300,
        )
        for seed, temperature in enumerate(TEMPERATURES)
    )
    analysis = await scheduler.submit(
        JobDescription(
            name="analyse", command="python3 analyse.py", working_directory=str(work), time_reserved=300, after=ensemble
        )
    )

    # From here on the cluster would finish without this program.
    async for info in scheduler.as_completed(ensemble):
        print(f"T = {TEMPERATURES[ensemble.index(info.job_id)]}: job {info.job_id} {info.outcome}")
    async for text in scheduler.follow(analysis):
        print(text, end="")
    info = await scheduler.wait(analysis)
    if info.outcome is not Outcome.SUCCEEDED:
        sys.exit(f"The analysis ended as {info.outcome} ({info.reason}). Its files are left in {work}.")

    await copy(work / "results", results)
    await work.rmtree()
    print(f"See {results / 'summary.csv'}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", nargs="?", default="direct", help="the cluster (default: this machine)")
    parser.add_argument("--scratch", default="~", help="a folder on the cluster that its nodes can write")
    parser.add_argument("--state-directory", default="~/.cerulean", help="where the cluster keeps the jobs' records")
    parser.add_argument("--results", default="results", type=Path, help="the folder to download to")
    options = parser.parse_args()
    async with connect(
        options.url,
        prefix=os.environ.get("CERULEAN_PREFIX", ""),
        ssh_config=os.environ.get("CERULEAN_SSH_CONFIG") or None,
        state_directory=options.state_directory,
    ) as scheduler:
        work = RemotePath(scheduler.terminal, options.scratch) / f"ising-{uuid.uuid4().hex[:8]}"
        await simulate(scheduler, work, options.results)


if __name__ == "__main__":
    asyncio.run(main())

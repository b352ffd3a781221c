"""Keyed jobs on the testbed's real schedulers, while the link is broken and the client killed, over and over.

    python -m benchmarks.soak [--seed N] [--scale FRACTION] [slurm] [condor] [gridengine]

Each job appends its key to a file, and that file is the judge. The seed fixes the jobs and the order of the faults.
It exits with 1 if any job ran twice, was lost, or was given a wrong outcome.
"""

import argparse
import asyncio
import collections
import contextlib
import json
import logging
import os
import random
import sys
import time
from pathlib import Path

from cerulean_async import JobDescription, SubmitUnsettledError, connect
from cerulean_async.errors import TRANSIENT_ERRORS
from tests.kit import testbed
from tests.kit.relay import DOWN, UP, Relay
from tests.kit.waiting import until

# Jobs, faults, and how many jobs the client has under way at once.
SIZES = {"slurm": (2000, 120, 48), "condor": (200, 25, 8), "gridengine": (200, 25, 8)}
FAULTS = [
    "cut",
    "cut in a request",
    "cut in a reply",
    "reply withheld",
    "freeze",
    "outage",
    "kill",
    "kill in mid-reply",
]
CANCELS = ("cancel at once", "cancel once running")


def plan(seed, count):
    """For each key, an exit code or a way of being cancelled."""
    chance = random.Random(seed)
    fates = [0] * 14 + [1, 3, 42, 255, *CANCELS]
    return {f"job{number}": chance.choice(fates) for number in range(count)}


def truth(fate):
    return "CANCELLED" if fate in CANCELS else f"{'FAILED' if fate else 'SUCCEEDED'} {fate}"


def verdict(info):
    return str(info.outcome) if info.outcome == "CANCELLED" else f"{info.outcome} {info.exit_code}"


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def noted(folder, kind):
    """What the clients have written down, by key."""
    notes = collections.defaultdict(set)
    for found, key, value in (line.split(" ", 2) for line in lines_of(folder / "notes")):
        if found == kind:
            notes[key].add(value)
    return notes


async def insist(call, *arguments, **options):
    while True:
        with contextlib.suppress(SubmitUnsettledError, *TRANSIENT_ERRORS):
            return await call(*arguments, **options)
        await asyncio.sleep(0.2)


async def client(url, options, folder, jobs, window):
    """Like a program that is started again after a crash: it goes through every job that it has not seen end."""
    folder = Path(folder)
    ended = noted(folder, "ended")
    todo = (key for key in jobs if key not in ended)

    async def work():
        for key in todo:
            fate = jobs[key]
            command = f"echo {key} >>ran; {'sleep 900' if fate in CANCELS else f'exit {fate}'}"
            print("began", key, "-", file=notes)
            job_id = await insist(scheduler.submit, JobDescription(command=command, working_directory=folder), key=key)
            print("id", key, job_id, file=notes)
            if fate == "cancel once running":
                await until(lambda key=key: key in lines_of(folder / "ran"), timeout=None, interval=0.5)
            if fate in CANCELS:
                await insist(scheduler.cancel, job_id)
            print("ended", key, verdict(await scheduler.wait(job_id)), file=notes)

    with open(folder / "notes", "a", buffering=1) as notes:
        async with connect(url, **options) as scheduler:
            await asyncio.gather(*(work() for _ in range(window)))


class Saboteur:
    """Runs the client through the relay, and breaks one or the other."""

    def __init__(self, relay, assignment, seed):
        self._relay, self._assignment, self._chance = relay, assignment, random.Random(seed)
        self.process = None
        self.faults = collections.Counter()

    async def start_client(self):
        self.process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.soak", "--client"), stdin=asyncio.subprocess.PIPE
        )
        self.process.stdin.write(json.dumps(self._assignment).encode())
        self.process.stdin.close()

    async def kill_client(self):
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()

    async def wait_for(self, condition):
        """False if the client has ended instead."""
        await until(lambda: condition() or self.process.returncode is not None, timeout=None)
        return self.process.returncode is None

    async def strike(self):
        """Only a fault that hits a live client's connection counts."""
        relay, chance = self._relay, self._chance
        fault, seconds, cuts = chance.choice(FAULTS), chance.uniform(0.1, 2), relay.cuts
        if not await self.wait_for(lambda: relay.open_connections):
            return
        match fault:
            case "cut":
                relay.cut()
            case "cut in a request" | "cut in a reply":
                direction, most = (UP, 30_000) if fault == "cut in a request" else (DOWN, 3000)
                relay.cut_after(chance.randrange(most), direction)
                if not await self.wait_for(lambda: relay.cuts > cuts):
                    return
            case "reply withheld":
                relay.freeze(DOWN, new_too=False)
                await asyncio.sleep(seconds)
                relay.cut()
            case "freeze":  # Some outlast the keep-alives, so that requests arrive after the client has given up.
                relay.freeze(new_too=False)
                await asyncio.sleep(3 * seconds)
                relay.thaw()
            case "outage":
                relay.refuse()
                relay.cut()
                await asyncio.sleep(seconds)
                relay.refuse(False)
            case "kill" | "kill in mid-reply":
                if fault == "kill in mid-reply":
                    relay.freeze(DOWN, new_too=False)
                    await asyncio.sleep(seconds / 4)
                await self.kill_client()
                relay.thaw()
                await self.start_client()
        self.faults[fault] += 1


async def judge(scheduler, folder, jobs):
    """What went wrong, by the jobs' own file, the clients' notes, and a last look from a new client."""
    runs = collections.Counter(lines_of(folder / "ran"))
    ids, endings, on_record = noted(folder, "id"), noted(folder, "ended"), set()
    for info in await scheduler.list_jobs():
        on_record.add(info.key)
        ids[info.key].add(info.job_id)
        endings[info.key].add(verdict(info))
    return {
        "run twice": [key for key in jobs if runs[key] > 1 or len(ids[key]) > 1],
        "lost": [key for key in jobs if key not in on_record or not (runs[key] or jobs[key] == "cancel at once")],
        "wrong outcome": [f"{key}: {endings[key]}" for key in jobs if endings[key] != {truth(jobs[key])}],
    }


async def soak(kind, prefix, folder, arguments):
    count, faults, window = SIZES[kind]
    jobs, faults = plan(arguments.seed, round(count * arguments.scale)), round(faults * arguments.scale)
    options = {"prefix": prefix, "state_directory": str(folder / "state"), "poll_interval": 5}
    began = time.monotonic()
    with Relay() as relay:
        through = options | {"ssh_config": str(relay.ssh_config), "keepalive": 1}
        saboteur = Saboteur(relay, [f"{kind}+ssh://{relay.alias}", through, str(folder), jobs, window], arguments.seed)
        await saboteur.start_client()
        try:
            async with asyncio.timeout(arguments.deadline):
                for number in range(1, faults + 1):  # Spread over the work, however fast the machine is.
                    due = len(jobs) * number // (faults + 1)
                    await saboteur.wait_for(lambda due=due: f"began job{due} " in "\n".join(lines_of(folder / "notes")))
                    await saboteur.strike()
                await saboteur.process.wait()
        except TimeoutError:
            print(f"{kind}: out of time", file=sys.stderr)
        finally:
            await saboteur.kill_client()
    async with connect(f"{kind}+ssh://{testbed.SSH_HOST}", ssh_config=testbed.SSH_CONFIG, **options) as scheduler:
        wrongs = await judge(scheduler, folder, jobs)
        await asyncio.gather(*(scheduler.cancel(job.job_id) for job in await scheduler.list_jobs() if not job.outcome))
    print(
        f"{kind}: {len(jobs)} jobs, {saboteur.faults.total()} faults, {relay.connections} logins, "
        f"{time.monotonic() - began:.0f} s: {', '.join(f'{len(keys)} {wrong}' for wrong, keys in wrongs.items())}"
    )
    print(f"  faults: {', '.join(f'{times} {fault}' for fault, times in sorted(saboteur.faults.items()))}", flush=True)
    for wrong, keys in wrongs.items():
        if keys:
            print(f"  {wrong}: {', '.join(keys[:20])}")
    return saboteur.process.returncode == 0 and not any(wrongs.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("schedulers", nargs="*", metavar="SCHEDULER", help=f"of {', '.join(SIZES)}; by default all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="for a shorter run, such as 0.1")
    parser.add_argument("--deadline", type=float, default=1800, help="seconds for each scheduler")
    parser.add_argument("--client", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.client:
        logging.disable(logging.WARNING)  # Each fault would be one.
        return asyncio.run(client(*json.load(sys.stdin)))
    kinds = arguments.schedulers or list(SIZES)
    if missing := [kind for kind in ("sshd", *kinds) if kind not in ("sshd", *SIZES) or not testbed.is_up(kind)]:
        parser.error(f"the testbed does not run {', '.join(missing)}; `make test` as root starts it")
    os.nice(10)
    passed = True
    for kind in kinds:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(testbed.shared_folder())
            prefix = testbed.PREFIXES[kind]
            if kind == "slurm":  # It forgets jobs within seconds, and has no accounting.
                prefix = stack.enter_context(testbed.private_slurm(min_job_age=5)).prefix
            passed &= asyncio.run(soak(kind, prefix, folder, arguments))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

"""Keyed jobs on the testbed's real schedulers, while the link is broken and the client killed, over and over.

    python -m benchmarks.soak [--seed N] [--scale FRACTION] [slurm] [condor] [unshared] [gridengine] [site]

Each run of a job makes a file, and those files are the judge. The seed fixes the jobs and the order of the faults.
`unshared` is HTCondor without shared files, whose jobs are evicted too. On the NFS site, its hosts fail too. It
exits with 1 if any job ran twice, was lost, or was given a wrong outcome.
"""

import argparse
import asyncio
import collections
import contextlib
import functools
import json
import logging
import os
import random
import sys
import time
from pathlib import Path

from benchmarks.soak_places import open_place
from cerulean_async import JobDescription, JobStatus, RemotePath, SubmitUnsettledError, connect
from cerulean_async.errors import TRANSIENT_ERRORS
from tests.kit import testbed
from tests.kit.relay import DOWN, UP
from tests.kit.waiting import until

# Jobs, faults, and how many jobs the client has under way at once.
SIZES = {
    "slurm": (2000, 120, 48),
    "condor": (200, 25, 8),
    "unshared": (200, 30, 8),
    "gridengine": (200, 25, 8),
    "site": (500, 48, 12),
}
INTERRUPTED = ("NODE_FAILURE", "PREEMPTED")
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
DAEMONS = {"unshared": "condor"}
CANCELS = ("cancel at once", "cancel once running")


def plan(seed, count):
    """For each key, an exit code or a way of being cancelled."""
    chance = random.Random(seed)
    fates = [0] * 14 + [1, 3, 42, 255, *CANCELS]
    return {f"job{number}": chance.choice(fates) for number in range(count)}


def truth(fate):
    return "CANCELLED" if fate in CANCELS else f"{'FAILED' if fate else 'SUCCEEDED'} {fate}"


def verdict(info):
    return str(info.outcome) if info.outcome in ("CANCELLED", *INTERRUPTED) else f"{info.outcome} {info.exit_code}"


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


async def runs_of(scheduler, remote_folder, key="*"):
    files = RemotePath(scheduler.terminal, remote_folder).glob(f"ran/{key}.*")
    return collections.Counter([path.stem async for path in files])


async def client(url, options, connections, folder, remote_folder, working_directory, jobs, window):
    """Like a program that is started again after a crash: it goes through every job that it has not seen end.

    Each job is submitted through all connections at once, then cancelled through one and awaited through another.
    """
    folder = Path(folder)
    ended = noted(folder, "ended")
    todo = enumerate(key for key in jobs if key not in ended)

    async def has_run(scheduler, key, job_id):
        is_over = await insist(scheduler.get_status, job_id) is JobStatus.DONE
        return is_over or await insist(runs_of, scheduler, remote_folder, key)

    async def work():
        for turn, key in todo:
            fate, one, other = jobs[key], schedulers[turn % connections], schedulers[(turn + 1) % connections]
            command = f"mktemp ran/{key}.XXXXXX; {'sleep 900' if fate in CANCELS else f'exit {fate}'}"
            job = JobDescription(command=f"cd {remote_folder}; {command}", working_directory=working_directory)
            print("began", key, "-", file=notes)
            for job_id in await asyncio.gather(*(insist(each.submit, job, key=key) for each in schedulers)):
                print("id", key, job_id, file=notes)
            if fate == "cancel once running":
                await until(functools.partial(has_run, one, key, job_id), timeout=None, interval=1)
            if fate in CANCELS:
                await insist(one.cancel, job_id)
            print("ended", key, verdict(await other.wait(job_id)), file=notes)

    with open(folder / "notes", "a", buffering=1) as notes:
        async with contextlib.AsyncExitStack() as stack:
            schedulers = [await stack.enter_async_context(connect(url, **options)) for _ in range(connections)]
            await asyncio.gather(*(work() for _ in range(window)))


class Saboteur:
    """Runs the client through the relay, and breaks one or the other, or a host of the place."""

    def __init__(self, place, relay, assignment, seed):
        self._place, self._relay, self._assignment, self._chance = place, relay, assignment, random.Random(seed)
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
        fault, seconds, cuts = chance.choice([*FAULTS, *self._place.faults]), chance.uniform(0.1, 2), relay.cuts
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
            case _:
                await self._place.faults[fault](seconds)
        self.faults[fault] += 1


async def judge(scheduler, place, folder, jobs):
    """What went wrong, by the jobs' own files, the clients' notes, and a last look from a new client."""
    runs, on_lost_nodes = await runs_of(scheduler, place.folder), place.jobs_on_lost_nodes()
    ids, endings, on_record = noted(folder, "id"), noted(folder, "ended"), set()
    for info in await scheduler.list_jobs():
        on_record.add(info.key)
        ids[info.key].add(info.job_id)
        endings[info.key].add(verdict(info))
    hit = {key for key in jobs if ids[key] & on_lost_nodes and endings[key] == {place.outcome_on_lost_node}}
    if on_lost_nodes:
        print(f"  {len(on_lost_nodes)} jobs lost their node, and {len(hit)} ended as {place.outcome_on_lost_node}")
    may_not_run = hit | {key for key in jobs if jobs[key] == "cancel at once"}
    return {
        "run twice": [key for key in jobs if runs[key] > 1 or len(ids[key]) > 1],
        "lost": [key for key in jobs if key not in on_record or not (runs[key] or key in may_not_run)],
        "wrong outcome": [
            f"{key}: {endings[key]}" for key in jobs if endings[key] != {truth(jobs[key])} and key not in hit
        ],
    }


async def soak(kind, place, folder, arguments):
    """`folder` is on this machine, for the clients' notes."""
    count, faults, window = SIZES[kind]
    jobs, faults = plan(arguments.seed, round(count * arguments.scale)), round(faults * arguments.scale)
    state_directory = f"{place.working_directory}/state"
    options = {"prefix": place.prefix, "state_directory": state_directory, "poll_interval": 5, **place.settings}
    began = time.monotonic()
    with place.relay() as relay:
        through = options | {"ssh_config": str(relay.ssh_config), "keepalive": place.keepalive}
        url = f"{place.scheduler}+ssh://{relay.alias}"
        assignment = [url, through, place.login_nodes, str(folder), place.folder, place.working_directory, jobs, window]
        saboteur = Saboteur(place, relay, assignment, arguments.seed)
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
    async with connect(f"{place.scheduler}+ssh://{place.host}", ssh_config=place.ssh_config, **options) as scheduler:
        wrongs = await judge(scheduler, place, folder, jobs)
        await asyncio.gather(*(scheduler.cancel(job.job_id) for job in await scheduler.list_jobs() if not job.outcome))
        headers = await scheduler.terminal.run(f"cat {place.folder}/state/v1/*/jobs/*/record | grep ^cerulean-record")
    hosts = collections.Counter(line.split()[2].partition("/")[0] for line in headers.stdout.splitlines())
    print(
        f"{kind}: {len(jobs)} jobs, {saboteur.faults.total()} faults, {relay.connections} logins, "
        f"{time.monotonic() - began:.0f} s: {', '.join(f'{len(keys)} {wrong}' for wrong, keys in wrongs.items())}"
    )
    print(f"  faults: {', '.join(f'{times} {fault}' for fault, times in sorted(saboteur.faults.items()))}", flush=True)
    if place.login_nodes > 1:
        print(f"  keys won: {', '.join(f'{times} by {host}' for host, times in sorted(hosts.items()))}")
    for wrong, keys in wrongs.items():
        if keys:
            print(f"  {wrong}: {', '.join(keys[:20])}")
    return saboteur.process.returncode == 0 and not any(wrongs.values())


async def soak_in_turn(kinds, arguments):
    passed = True
    for kind in kinds:
        with testbed.shared_folder() as folder:
            async with open_place(kind, folder) as place:
                passed &= await soak(kind, place, folder, arguments)
    return passed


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
    if unknown := [kind for kind in kinds if kind not in SIZES]:
        parser.error(f"there is no {unknown[0]}; choose from {', '.join(SIZES)}")
    if missing := [kind for kind in ("sshd", *kinds) if kind != "site" and not testbed.is_up(DAEMONS.get(kind, kind))]:
        parser.error(f"the testbed does not run {', '.join(missing)}; `make testbed` as root starts it")
    os.nice(10)
    return 0 if asyncio.run(soak_in_turn(kinds, arguments)) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Records what a real scheduler answers to its dialect's commands. README.md has examples."""

import argparse
import asyncio
import functools
import os
import secrets
import shlex
import subprocess

import cerulean_async
from cerulean_async.jobs.spec import ResourceSpec
from cerulean_async.schedulers.dialects import Submission, version_numbers
from tests.kit import testbed
from tests.kit.private import private_cluster
from tests.kit.waiting import until
from tests.recordings import jobs
from tests.recordings.scenario import DIALECTS, Scenario

_SUITES = ("bullseye", "trixie", "sid")
# Accounts trail the queue, and call a job "allocation" if they hear of its end first. A site may have none.
_SACCT_IS_CURRENT = """
states=$(sacct -nPX -j "$number" -o state,jobname) || exit 0
[[ $states && ! $states =~ PENDING|RUNNING|REQUEUED|allocation ]]
"""
# HTCondor's collector hears of a claim a little after the job has started.
_COLLECTOR_IS_CURRENT = """
(($(condor_status -af State | grep -cx Claimed) == $(condor_q -allusers -af JobStatus | grep -cx 2)))
"""


class Recorder:
    def __init__(self, kind, terminal, prefix):
        self.kind, self.dialect, self.terminal = kind, DIALECTS[kind], terminal
        functions = f'cr_bounded() {{ timeout 60 "$@"; }}; unfinished() {{ {jobs.UNFINISHED[kind]}; }}'
        self.opening = f"{prefix}\n{self.dialect.preamble}\n{functions}\n"
        self.scenario = Scenario(self.dialect)
        self.probe = self.root = None

    async def record_all(self, stop_controller):
        await self.ask("probe")
        self.probe = self.dialect.parse_probe(self.scenario.replies("probe"))
        self.dialect = self.dialect.configured(self.probe)
        self.save("probe")
        await self.ask("listing", "history by id", "cancel")
        self.save("empty_queue")
        self.root = (await self.run("mktemp -d ~/recording-XXXX")).stdout.strip()
        try:
            await self.record_jobs()
            if stop_controller:
                await stop_controller()
                await self.submit("job", jobs.Job())
                await self.ask("probe", "listing", "history by id", "cancel", "queues")
                self.save("controller_down")
        finally:
            await self.cancel_all()
            await self.terminal.run("rm -rf", [self.root])

    async def record_jobs(self):
        await self.submit_all(jobs.waiting_and_running(self.kind))
        await self.look()
        await self.ask_queues()
        await self.cancel_all()
        await self.look(" after cancel")
        self.save("waiting_and_running")

        await self.submit_all(jobs.throttled_array(self.kind))
        await self.ask("cancel fifth task")
        await self.look()
        await self.ask_queues()
        await self.cancel_all()
        await self.look(" after cancel")
        self.save("throttled_array")

        await self.submit_all(jobs.endings(self.kind))
        await self.look()
        await self.cancel_all()
        self.save("endings")

        await self.submit_all(jobs.refused_submits(self.kind, self.probe.max_array_size))
        self.save("refused_submits")

    async def submit_all(self, wanted):
        for name, job in wanted.items():
            await self.submit(name, job)
        for name, job in self.scenario.jobs.items():
            await self.wait(job, wanted[name].until)
        if self.kind == "slurm" and self.scenario.jobs:
            await self.record("aliases", f"grep -H '' {self.in_each_folder('started.*')} 2>/dev/null")

    async def submit(self, name, job):
        tag, earlier = secrets.token_hex(10), self.scenario.jobs
        folder = f"{self.root}/jobs/{tag}"
        script = f'#!/bin/bash{self.dialect.identity}echo "${{cr_alias-}}" >{folder}/started.$cr_task\n{job.script}\n'
        await self.terminal.run(f"mkdir -p {folder} && cat >{folder}/job.sh", stdin=script)
        options = job.options.format_map({name: each.number for name, each in earlier.items()})
        submission = Submission(
            tag=tag,
            folder=folder,
            name=job.name or name,
            resources=ResourceSpec(
                extra_scheduler_options=options, options=tuple(shlex.split(options)), **job.resources
            ),
            count=job.count,
            max_running=job.max_running,
            after=earlier[job.after].tasks if job.after else (),
            stdout=job.resources.get("system_out_file", f"{folder}/log"),
            stderr=f"{folder}/log",
        )
        facts = {"folder": folder, "count": job.count, "stuck": job.stuck}
        await self.record(f"submit {name}", f"cd {folder} && {self.dialect.submit_command(submission)}", job=facts)

    async def look(self, when=""):
        if self.kind == "slurm":  # It is always asked by id. On NFS, `cat` also renews the cached size of each log.
            await self.record(f"logs{when}", f"cat {self.in_each_folder('log')} 2>/dev/null")
            await self.ask(f"listing{when}", f"history{when}")
        else:
            await self.ask(f"listing{when}", f"history{when}", f"history by id{when}")

    async def ask_queues(self):
        if self.kind == "condor":
            await self.wait(next(iter(self.scenario.jobs.values())), _COLLECTOR_IS_CURRENT)
        await self.ask("queues")

    async def cancel_all(self):
        if submitted := self.scenario.jobs.values():
            await self.ask("cancel")
        for job in submitted:
            await self.wait(job, jobs.GONE)

    async def wait(self, job, condition):
        if self.kind == "slurm" and condition == jobs.GONE:
            condition = f"{condition} || exit\n{_SACCT_IS_CURRENT}"

        async def holds():
            return (await self.run(f"cd {job.folder}; number={job.number}\n{condition}")).exit_code == 0

        await until(holds, timeout=300, interval=1)

    def in_each_folder(self, pattern):
        return " ".join(f"{job.folder}/{pattern}" for job in self.scenario.jobs.values())

    async def run(self, command):
        return await self.terminal.run(self.opening + command, timeout=200)

    async def ask(self, *labels):
        for label in labels:
            for command in self.scenario.commands(label):
                await self.record(label, command)

    async def record(self, label, command, **more):
        result = await self.run(command)
        step = {"label": label, **more, "command": ["bash", "-c", command], "stdin": "", **result._asdict()}
        self.scenario.steps.append(step)

    def save(self, name):
        major, minor, *_ = version_numbers(self.probe.version)
        version = f"{self.kind}-{major}.{minor:02}" if self.kind == "slurm" else f"{self.kind}-{major}.{minor}"
        self.scenario.save(version, name)
        self.scenario = Scenario(self.dialect)
        print(f"{version}/{name}.json", flush=True)


async def _run_here(command, **variables):
    await asyncio.to_thread(subprocess.run, command, env={**os.environ, **variables}, check=True)


async def record_url(url, ssh_config, prefix, stop_command):
    stop = stop_command and functools.partial(_run_here, stop_command)
    async with cerulean_async.connect(url, ssh_config=ssh_config).terminal as terminal:
        await Recorder(url.partition("+")[0], terminal, prefix).record_all(stop)


async def record_testbed(kind):
    async with private_cluster(kind, accounting=kind == "slurm") as (cluster, daemons):
        await Recorder(kind, cluster.terminal, daemons.prefix).record_all(daemons.stop_controller)


async def record_site(suite):
    site = functools.partial(_run_here, INSTANCE="1", SUITE=suite)
    config = testbed.TESTBED / "site-1/ssh_config"
    stop = 'pid=$(</run/slurmctld.pid); kill "$pid"; while [[ -e /proc/$pid ]]; do sleep 0.2; done'
    try:
        await site([testbed.SCRIPTS / "site.sh", "up"])
        await record_url("slurm+ssh://login1", config, "", ["ssh", "-nF", config, "root@server", stop])
    finally:
        await site([testbed.SCRIPTS / "site.sh", "down"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help=f"a URL, or one of {', '.join([*DIALECTS, *_SUITES])}")
    parser.add_argument("--ssh-config")
    parser.add_argument("--prefix", default="")
    parser.add_argument("--stop", type=shlex.split, help="a local command that stops the controller, for good")
    arguments = parser.parse_args()
    if arguments.target in DIALECTS:
        asyncio.run(record_testbed(arguments.target))
    elif arguments.target in _SUITES:
        asyncio.run(record_site(arguments.target))
    else:
        asyncio.run(record_url(arguments.target, arguments.ssh_config, arguments.prefix, arguments.stop))


if __name__ == "__main__":
    main()

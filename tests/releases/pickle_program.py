"""A caller's keyed map whose items and results are our own classes. Both an earlier release and today's code run it."""

from pathlib import Path

from cerulean_async import FunctionPool, JobDescription, JobInfo, JobStatus, connect


def describe(job):
    with open("ran", "a") as file:
        file.write("once\n")
    return job, JobInfo(job_id="1", status=JobStatus.DONE, name=job.name)


async def run_map(folder):
    async with connect("direct", state_directory=Path(folder, "state")) as scheduler:
        pool = FunctionPool(scheduler, job=JobDescription(working_directory=folder))
        return await pool.map(describe, [JobDescription(name="item", command="true")], key="descriptions")


async def store(folder):
    await run_map(folder)

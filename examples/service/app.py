"""A web service that runs countdowns on a cluster. All requests share one scheduler, and so one SSH connection.

    pip install starlette uvicorn
    CERULEAN_ON=slurm+ssh://alpha uvicorn --app-dir examples/service app:app

    curl localhost:8000/jobs -H 'Idempotency-Key: first' -d '{"seconds": 5}'
    curl localhost:8000/jobs/first
    curl -N localhost:8000/jobs/first/changes
    curl -N localhost:8000/jobs/first/log

It needs no database: the key finds the job, after a restart too. It has no login, so keep it on localhost.
CERULEAN_PREFIX, CERULEAN_SSH_CONFIG and CERULEAN_STATE_DIRECTORY are passed on to `connect`.

test_app.py has its unit tests, which need no cluster.
"""

import contextlib
import json
import os
import re

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from cerulean_async import CeruleanError, JobDescription, KeyConflictError, SubmitRefusedError, connect

COUNTDOWN = 'for ((left = SECONDS_LEFT; left > 0; left--)); do echo "$left"; sleep 1; done; echo lift-off'


def own_key(key):
    """The prefix keeps callers away from the account's other jobs."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", key):
        raise HTTPException(400, "The Idempotency-Key must be 1 to 64 letters, digits, hyphens or underscores.")
    return f"countdown-{key}"


async def find(request):
    if info := await request.app.state.scheduler.find(own_key(request.path_params["key"])):
        return info
    raise HTTPException(404, "No job has this key.")


async def submit(request):
    key = request.headers.get("Idempotency-Key", "")
    try:
        seconds = (await request.json())["seconds"]
    except (ValueError, LookupError, TypeError):
        seconds = None
    if type(seconds) is not int or not 0 <= seconds <= 600:
        raise HTTPException(400, 'The body must be {"seconds": N}, with N from 0 to 600.')
    # What a caller sends goes in as data, never into `command`.
    job = JobDescription(command=COUNTDOWN, environment={"SECONDS_LEFT": seconds}, time_reserved=seconds + 120)
    job_id = await request.app.state.scheduler.submit(job, key=own_key(key))
    return JSONResponse({"job_id": job_id}, 202, {"Location": f"/jobs/{key}"})


def public_fields(info):
    return {name: info.to_dict()[name] for name in ("job_id", "status", "reason", "outcome", "exit_code")}


async def status(request):
    return JSONResponse(public_fields(await find(request)))


async def changes(request):
    """Server-sent events: the job as it is now, and at each change. An outage only delays them."""
    info = await find(request)

    async def events():
        async for change in request.app.state.scheduler.watch(info.job_id):
            yield f"data: {json.dumps(public_fields(change))}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


async def log(request):
    info = await find(request)
    return StreamingResponse(request.app.state.scheduler.follow(info.job_id), media_type="text/plain")


async def explain(request, error):
    """After a 503 the caller repeats the request, which cannot run the job twice."""
    code = 409 if isinstance(error, KeyConflictError) else 502 if isinstance(error, SubmitRefusedError) else 503
    return JSONResponse({"error": str(error)}, code)


def create_app(scheduler):
    """The scheduler is an argument, so that tests can pass a fake."""

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with scheduler:
            yield

    routes = [
        Route("/jobs", submit, methods=["POST"]),
        Route("/jobs/{key}", status),
        Route("/jobs/{key}/changes", changes),
        Route("/jobs/{key}/log", log),
    ]
    app = Starlette(routes=routes, exception_handlers={CeruleanError: explain}, lifespan=lifespan)
    app.state.scheduler = scheduler
    return app


app = create_app(
    connect(  # It logs in at the first request.
        os.environ.get("CERULEAN_ON", "direct"),
        prefix=os.environ.get("CERULEAN_PREFIX", ""),
        ssh_config=os.environ.get("CERULEAN_SSH_CONFIG") or None,
        state_directory=os.environ.get("CERULEAN_STATE_DIRECTORY", "~/.cerulean"),
    )
)

"""A sweep that skips every run which an MLflow server has already recorded as finished.

    MLFLOW_TRACKING_URI=https://mlflow.example.org python examples/campaign_mlflow.py slurm+ssh://alpha

It asks MLflow's REST API, so this machine needs no MLflow client. The `echo` stands where your training would.
"""

import asyncio
import json
import os
import sys
import urllib.request

from cerulean_async.campaigns import Campaign, Resources, Stage, Task

EXPERIMENT_ID = "0"


def search_runs(conditions: list[str]) -> list[dict]:
    query = {"experiment_ids": [EXPERIMENT_ID], "filter": " and ".join(conditions), "max_results": 1}
    request = urllib.request.Request(
        f"{os.environ['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/runs/search",
        data=json.dumps(query).encode(),
        headers={"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response).get("runs", [])


async def in_mlflow(task: Task) -> bool:
    # The values are the numbers below. Text from elsewhere would have to be checked for quotes.
    conditions = [f"params.{name} = '{value}'" for name, value in task.params.items()]
    return bool(await asyncio.to_thread(search_runs, [*conditions, "attributes.status = 'FINISHED'"]))


async def main(url: str) -> bool:
    train = Stage(
        name="train",
        command="echo training with --rate {{rate}} --seed {{seed}}",
        params={"rate": [0.1, 0.01], "seed": range(3)},
        resources=Resources(cpus=1, mem="500M", time="0:10:00"),
    )
    campaign = Campaign([train], clusters=url, state_file="training.db")
    async for event in campaign.events(already_done=in_mlflow):
        print(event)
    return (await campaign.status()).succeeded


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "direct")))

"""Push this project to a cluster, tune its model on workers that stay, and fetch the results.

    pip install '.[dask]' optuna scikit-learn
    python examples/study/run.py slurm+ssh://alpha digits

The arguments are a cluster's name or URL, and a folder there. The cluster needs only Python.
A second run sends only what has changed, and finds its packages built.
"""

import sys
from pathlib import Path

import model
import optuna

from cerulean_async import JobDescription
from cerulean_async.blocking import RemotePath, connect, copy
from cerulean_async.dask import DaskCluster

HERE = Path(__file__).parent
url, folder = sys.argv[1:]

with connect(url) as scheduler:
    there = RemotePath(scheduler.terminal, folder)
    pushed = copy(HERE, there, exclude=[".git", "__pycache__", "/results"], skip_unchanged=True)
    print("Sent:", *pushed.sent)

    job = JobDescription(working_directory=folder, memory="700M", time_reserved=600)
    with (
        DaskCluster(url, job=job, scheduler_job=job, requirements=HERE / "requirements.txt") as cluster,
        cluster.get_client() as client,
    ):
        cluster.scale(2)

        def objective(trial: optuna.Trial) -> float:
            gamma = trial.suggest_float("gamma", 1e-5, 1e-2, log=True)
            return client.submit(model.train, trial.number, gamma=gamma).result()

        study = optuna.create_study(direction="maximize")
        study.optimize(objective, n_trials=8, n_jobs=2)

    copy(there / "results", HERE / "results", skip_unchanged=True)
    print(f"Best: results/{study.best_trial.number}.pickle, with an accuracy of {study.best_value:.3f}")

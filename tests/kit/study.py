"""Runs examples/study as its user would."""

import asyncio
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import tomlkit


async def check_study_example(cluster, cluster_file, folder):
    """Run it twice with an edit in between. The second run must send one file, and build nothing."""
    project = shutil.copytree(Path(__file__).parents[2] / "examples/study", folder / "study")
    options = {name: str(cluster.options.get(name, "")) for name in ("prefix", "ssh_config", "state_directory")}
    cluster_file.write_text(tomlkit.dumps({"clusters": {"alpha": {"url": cluster.url, **options}}}))
    environments = f"{options['state_directory']}/environments"

    async def run():
        command = [sys.executable, project / "run.py", "alpha", cluster.folder / "digits"]
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        sent, best, accuracy = re.fullmatch(
            r"Sent: (.*)\nBest: (\S+), with an accuracy of (.*)\n", done.stdout
        ).groups()
        assert float(accuracy) > 0.8
        built = await cluster.shell("find", environments, "-name", "pyvenv.cfg", "-printf", r"%p %i %C@\n")
        return sorted(sent.split()), pickle.loads((project / best).read_bytes()), built.splitlines()

    assert "No module named" in await cluster.shell("! python3 -c 'import numpy' 2>&1")
    sent, classifier, built = await run()
    assert (sent, classifier.C, len(built)) == (["model.py", "requirements.txt", "run.py"], 1, 1)

    model = project / "model.py"
    model.write_text(model.read_text().replace("SVC(**", "SVC(C=5, **"))
    sent, classifier, built_now = await run()
    assert (sent, classifier.C, built_now) == (["model.py"], 5, built)
    assert await cluster.connect().list_jobs(active=True) == []

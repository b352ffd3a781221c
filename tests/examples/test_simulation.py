import csv
import subprocess
import sys

import pytest


@pytest.mark.on("slurm+ssh")
async def test_the_simulation_finds_the_phase_transition(cluster, environment, examples, tmp_path):
    places = ["--scratch", cluster.folder, "--state-directory", cluster.options["state_directory"]]
    command = [sys.executable, examples / "simulation/run.py", cluster.url, *places]
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "peaks at T = 2.4\n" in result.stdout

    rows = csv.DictReader((tmp_path / "results/summary.csv").read_text().splitlines())
    magnetisation = {float(row["temperature"]): float(row["magnetisation"]) for row in rows}
    assert magnetisation[2.0] == pytest.approx(0.911, abs=0.02)  # Onsager's exact value.
    assert magnetisation[4.0] < 0.25
    assert len(list((tmp_path / "results/runs").iterdir())) == len(magnetisation) == 5
    assert "ising-" not in await cluster.shell("ls")

"""Sum up the ensemble. The susceptibility peaks where the magnet loses its order: 2.27 in an endless one."""

import csv
import json
from pathlib import Path
from statistics import mean, pvariance

spins = json.loads(Path("settings.json").read_text())["side"] ** 2
runs = [json.loads(path.read_text()) for path in Path("results/runs").glob("*.json")]
rows = sorted(
    (run["temperature"], mean(run["samples"]), spins * pvariance(run["samples"]) / run["temperature"]) for run in runs
)
with open("results/summary.csv", "w", newline="") as file:
    csv.writer(file).writerows([("temperature", "magnetisation", "susceptibility"), *rows])

print("The susceptibility peaks at T =", max(rows, key=lambda row: row[2])[0])

"""A square Ising magnet at one temperature, by the Metropolis method. Usage: ising.py TEMPERATURE SEED"""

import json
import math
import random
import sys
from pathlib import Path

settings = json.loads(Path("settings.json").read_text())
side, sweeps = settings["side"], settings["sweeps"]
temperature, rng = float(sys.argv[1]), random.Random(int(sys.argv[2]))

spins = [[1] * side for _ in range(side)]
samples = []
for sweep in range(sweeps):
    for _ in range(side * side):
        x, y = rng.randrange(side), rng.randrange(side)
        neighbours = spins[x - 1][y] + spins[(x + 1) % side][y] + spins[x][y - 1] + spins[x][(y + 1) % side]
        if rng.random() < math.exp(-2 * spins[x][y] * neighbours / temperature):
            spins[x][y] *= -1
    if sweep >= sweeps // 5:  # By then the magnet has forgotten how it began.
        samples.append(abs(sum(map(sum, spins))) / side**2)

print(json.dumps({"temperature": temperature, "samples": samples}))

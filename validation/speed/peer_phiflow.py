"""PhiFlow's own Burgers step on 32 cells: python peer_phiflow.py INSTANCES

This is the bare step in float64, with no cost, observation or reset. Prints steps a second as JSON.
"""

import json
import sys

import numpy as np
from phi.flow import Box, CenteredGrid, advect, batch, diffuse, extrapolation, math, spatial
from rate import steps_per_second

if __name__ == "__main__":
    count, rng = int(sys.argv[1]), np.random.default_rng(0)
    math.set_global_precision(64)

    def grid(rows):
        values = math.wrap(rows, batch("instance"), spatial("x"))
        return CenteredGrid(values, extrapolation.ZERO, Box(x=1))

    wave = np.sin(2 * np.pi * (np.arange(32) + 0.5) / 32)
    start = grid(rng.uniform(0.5, 1.5, (count, 1)) * wave)
    forces = [grid(rows) for rows in rng.uniform(-2, 2, (32, count, 32))]

    def episode():
        y = start
        for force in forces:
            y = diffuse.explicit(y, 0.003, 0.03)
            y = advect.semi_lagrangian(y, y, 0.03) + 0.03 * force
        return count * len(forces)

    print(json.dumps({"rate": steps_per_second(episode)}))

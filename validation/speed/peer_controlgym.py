"""One of controlgym's environments at its defaults: python peer_controlgym.py NAME

It needs its own environment. Its noise is diagonal, but it draws that through a dense SVD. A
plain draw serves here, so that the figure is its solver's. Prints steps a second as JSON.
"""

import json
import sys

import controlgym
import numpy as np
from rate import steps_per_second


class PlainDraws(np.random.Generator):
    def multivariate_normal(self, mean, cov):
        return mean + self.standard_normal(len(mean)) * cov.diagonal() ** 0.5


if __name__ == "__main__":
    env = controlgym.make(sys.argv[1])
    env.rng = PlainDraws(np.random.PCG64(0))
    actions = env.rng.uniform(-0.1, 0.1, (env.n_steps, env.n_action))

    def episode():
        env.reset()
        return len([env.step(action) for action in actions])

    print(json.dumps({"rate": steps_per_second(episode)}))

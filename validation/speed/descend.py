"""The optimizer and the stopping rule that the peers with an adjoint share."""

import numpy as np
from scipy.optimize import Bounds, minimize


def descend(value_and_gradient, start, limit=None):
    """Stops when an iteration gains less than 2e-7 of the cost, about 1e-6 from the optimum."""
    last = np.inf

    def watch(intermediate_result):
        nonlocal last
        gain, last = last - intermediate_result.fun, intermediate_result.fun
        if gain < 2e-7 * last:
            raise StopIteration

    settings = {"bounds": limit and Bounds(-limit, limit), "options": {"ftol": 0, "gtol": 0}}
    return float(
        minimize(value_and_gradient, start, (), "L-BFGS-B", True, callback=watch, **settings).fun
    )

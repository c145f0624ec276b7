"""How every kernel is compiled."""

import numba

# Kernels index with unsigned integers: a signed index costs a test for wrap-around, which stops
# the loop from being vectorized. NaN and infinity must propagate, so fast math is limited.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy"}
jit = numba.njit(fastmath={"contract"}, **_OPTIONS)
# For sums that are to be vectorized.
jit_in_any_order = numba.njit(fastmath={"contract", "reassoc"}, **_OPTIONS)

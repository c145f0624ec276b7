"""How every kernel is compiled."""

import numba

# Kernels index with unsigned integers: a signed index costs a test for wrap-around, which stops
# the loop from being vectorized. NaN and infinity must propagate, so only contraction is allowed.
jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})

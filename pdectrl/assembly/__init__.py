"""From integrands to vectors and sparse matrices, for a batch at a time."""

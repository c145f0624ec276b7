"""The optimum of any problem, and what is built on it."""

"""The discrete problem: a batched step, its cost and their derivatives."""

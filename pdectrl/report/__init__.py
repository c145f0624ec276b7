"""Policies beside the optimum."""

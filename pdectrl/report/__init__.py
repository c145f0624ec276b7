"""Comparisons and pictures."""

"""Compiled loops over batches. The batch is always an array's last axis."""

"""Meshes, the function spaces on them, and where integrands are evaluated."""

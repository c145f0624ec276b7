"""The gallery's meshes, beside the Gmsh scripts that make them."""

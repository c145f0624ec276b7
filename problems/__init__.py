"""The gallery. Each file has a function `problem` that declares one problem."""

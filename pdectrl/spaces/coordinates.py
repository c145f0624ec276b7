"""The symbols of position, outward normal and cell diameter, which every mesh shares."""

import sympy

X = sympy.symbols("x_0:3", real=True)
N = sympy.symbols("n_0:3", real=True)
H = sympy.Symbol("h_K", positive=True)

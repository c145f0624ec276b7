"""Optimal control of PDEs: one weak form gives the optimum, an environment and trained policies."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sympy import And, Not, Or, acos, asin, atan, atan2, cos, cosh, erf, exp, pi, sign, sin, sinh, sqrt, tan, tanh
from sympy import Eq as eq
from sympy import Ge as ge
from sympy import Gt as gt
from sympy import Le as le
from sympy import Lt as lt
from sympy import Ne as ne
from sympy import log as ln

from pdectrl.errors import ConvergenceError, DeclarationError, InputError, MeshError, PdectrlError, StepError
from pdectrl.forms.constraint import Constraint
from pdectrl.forms.leaves import t
from pdectrl.forms.measures import at, by_region, ds, dx
from pdectrl.forms.operators import Dt, Identity, as_matrix, as_vector, conditional, cross, curl, det, div, dot, grad, inner, inv, max_value, min_value, nabla_grad, outer, skew, sym, tr, transpose
from pdectrl.forms.symbols import Control, Data, Parameter, State
from pdectrl.model.result import Result
from pdectrl.model.simulate import simulate
from pdectrl.problem import Problem
from pdectrl.spaces.lagrange import Lagrange
from pdectrl.spaces.mesh import Mesh, box, interval, periodic, rectangle

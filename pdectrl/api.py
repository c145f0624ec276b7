"""The public names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pdectrl.assembly.projection import project
from pdectrl.errors import (
    ConvergenceError,
    DeclarationError,
    InputError,
    MeshError,
    PdectrlError,
    RunError,
    SizeError,
    StepError,
)
from pdectrl.forms.constraint import Constraint
from pdectrl.forms.functions import (
    And,
    Not,
    Or,
    acos,
    asin,
    atan,
    atan2,
    conditional,
    cos,
    cosh,
    eq,
    erf,
    exp,
    ge,
    gt,
    interp,
    le,
    ln,
    lt,
    max_value,
    min_value,
    ne,
    pi,
    sign,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from pdectrl.forms.leaves import t
from pdectrl.forms.measures import at, by_region, ds, dx
from pdectrl.forms.operators import (
    Dt,
    Identity,
    as_matrix,
    as_vector,
    cross,
    curl,
    det,
    div,
    dot,
    grad,
    inner,
    inv,
    nabla_grad,
    outer,
    skew,
    sym,
    tr,
    transpose,
)
from pdectrl.forms.simulator import Simulator
from pdectrl.forms.symbols import Control, Data, Parameter, State, coarse
from pdectrl.learn.iteration import policy_iteration
from pdectrl.learn.policy import load_policy
from pdectrl.learn.tabular import value_iteration
from pdectrl.linear.controllability import controllability
from pdectrl.linear.feedback import lqr
from pdectrl.linear.linearize import linearize
from pdectrl.loader import gallery, load_problem
from pdectrl.model.result import Result, load
from pdectrl.model.simulate import simulate
from pdectrl.model.steady import steady
from pdectrl.optimize.identify import Experiment, identify
from pdectrl.optimize.mpc import mpc
from pdectrl.optimize.objective import objective, taylor_test
from pdectrl.optimize.solve import solve
from pdectrl.problem import Problem
from pdectrl.report.compare import compare
from pdectrl.spaces.lagrange import Lagrange
from pdectrl.spaces.make import box, interval, periodic, rectangle
from pdectrl.spaces.mesh import Mesh
from pdectrl.spaces.wavelets import Wavelets

if TYPE_CHECKING:
    from pdectrl.envs.make import make_env, make_vec_env
    from pdectrl.learn.rollout import Rollout
    from pdectrl.learn.train import train
    from pdectrl.optimize.casadi_step import casadi_step
    from pdectrl.plots import animate, plot
    from pdectrl.spaces.readers.read import read_mesh
    from pdectrl.sweeps.sweep import sweep

__all__ = [
    "And", "Constraint", "Control", "ConvergenceError", "Data", "DeclarationError", "Dt",
    "Experiment", "Identity", "InputError", "Lagrange", "Mesh", "MeshError", "Not", "Or",
    "Parameter", "PdectrlError", "Problem", "Result", "Rollout", "RunError", "Simulator",
    "SizeError", "State", "StepError", "Wavelets", "acos", "animate", "as_matrix", "as_vector",
    "asin", "at", "atan", "atan2", "box", "by_region", "casadi_step", "coarse", "compare",
    "conditional", "controllability", "cos", "cosh", "cross", "curl", "det", "div", "dot", "ds",
    "dx", "eq", "erf", "exp", "gallery", "ge", "grad", "gt", "identify", "inner", "interp",
    "interval", "inv", "le", "linearize", "ln", "load", "load_policy", "load_problem", "lqr", "lt",
    "make_env", "make_vec_env", "max_value", "min_value", "mpc", "nabla_grad", "ne", "objective",
    "outer", "periodic", "pi", "plot", "policy_iteration", "project", "read_mesh", "rectangle",
    "sign", "simulate", "sin", "sinh", "skew", "solve", "sqrt", "steady", "sweep", "sym", "t",
    "tan", "tanh", "taylor_test", "tr", "train", "transpose", "value_iteration",
]  # fmt: skip

# These bring in large libraries, so they are imported on first use.
_LAZY = {
    "make_env": "envs.make",
    "make_vec_env": "envs.make",
    "Rollout": "learn.rollout",
    "train": "learn.train",
    "read_mesh": "spaces.readers.read",
    "plot": "plots",
    "animate": "plots",
    "sweep": "sweeps.sweep",
    "casadi_step": "optimize.casadi_step",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'pdectrl' has no attribute {name!r}")
    return getattr(import_module(f"pdectrl.{_LAZY[name]}"), name)

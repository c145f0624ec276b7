"""What each part of a declaration may hold."""

from collections.abc import Iterable

import numpy as np
import sympy

from pdectrl.errors import DeclarationError
from pdectrl.forms.leaves import (
    GEOMETRY,
    Difference,
    Leaf,
    Variable,
    dimension,
    leaves_in,
    variables_in,
)
from pdectrl.forms.measures import Functional, Region, spatial_leaves
from pdectrl.forms.symbols import ControlVariable, StateVariable
from pdectrl.spaces.coordinates import Axis, H
from pdectrl.spaces.mesh import Mesh
from pdectrl.spaces.patches import point_patch


def check_expression(expression: sympy.Basic, what: str, mesh: Mesh | None) -> None:
    """The symbols are ours, the numbers are real, and the groups and points are on the mesh."""
    for symbol in expression.atoms(sympy.Symbol) - GEOMETRY:
        if not isinstance(symbol, Leaf):
            raise DeclarationError(
                f"The symbol {symbol} in {what} is not declared. Use a Parameter for a number, V.x "
                "for position and pdectrl.t for time."
            )
    if expression.has(sympy.I, sympy.nan, sympy.zoo):
        raise DeclarationError(
            f"There is NaN, a division by zero or a complex number in {what}. Check its constants."
        )
    for delta in expression.atoms(sympy.DiracDelta):
        moves = any(isinstance(v, StateVariable | ControlVariable) for v in variables_in(delta))
        if not moves and not _vanishes(expression, delta):
            raise DeclarationError(
                f"There is a Dirac delta in {what}, or the slope of a jump. Write a point source "
                "as at(v, point), and an impulse as Data or an initial value."
            )
    regions = [leaf.variable for leaf in leaves_in(expression) if isinstance(leaf.variable, Region)]
    functionals = expression.atoms(Functional)
    if mesh is None:
        if functionals or spatial_leaves(expression):
            raise DeclarationError(
                f"There is a position or an integral in {what}, but no symbol of the problem has a "
                "space. Give the state one; the equation of an ODE takes no dx."
            )
        return
    if any(axis.dim != mesh.dim for axis in expression.atoms(Axis)):
        raise DeclarationError(f"The position in {what} is from another mesh. Use this space's .x.")
    for group in {group for region in regions for group in region.groups}:
        mesh.cells_in(group)
    for measure in {functional.measure for functional in functionals}:
        if measure.group is None:
            continue
        if measure.kind == "dx":
            mesh.cells_in(measure.group)
        elif measure.kind == "ds":
            mesh.sides_in(measure.group)
        elif len(measure.group) == mesh.dim:
            point_patch(mesh, measure.group)
        else:
            raise DeclarationError(f"The point {measure.group} needs {mesh.dim} coordinate(s).")
    places = [(f.integrand, f.measure.kind) for f in functionals] + [(expression, "")]
    for part, kind in places:
        if kind != "ds" and any(getattr(s, "kind", "") == "n" for s in spatial_leaves(part)):
            raise DeclarationError(f"The normal in {what} stands outside ds. It exists only there.")
    dimension(expression)
    _check_confined(expression, what, mesh)


def _check_confined(expression: sympy.Basic, what: str, mesh: Mesh) -> None:
    """A control that is integrated only where it is zero would vanish without a word."""
    for control in variables_in(expression):
        if not isinstance(control, ControlVariable) or not (on := control.on):
            continue
        measures = [f.measure for f in expression.atoms(Functional) if f.has(*control.leaves())]
        members = mesh.cells_in if on.kind == "dx" else mesh.sides_in
        if measures and not any(
            np.isin(members(on.group), members(m.group)).any()
            if m.kind == on.kind
            else m.kind != "dx"
            for m in measures
        ):
            raise DeclarationError(
                f"Control {control.name!r} is confined to {on}, but in {what} it stands only in "
                f"{measures[0]}, where it is zero. Integrate its term over {on}."
            )


def check_number(expression: sympy.Basic, what: str) -> None:
    if outside := spatial_leaves(expression):
        raise DeclarationError(
            f"In {what}, {outside[0]} varies in space but stands outside every integral. Multiply "
            "its whole term by dx or ds, or take its value with at(expression, point)."
        )


def check_no_test(expression: sympy.Basic, what: str) -> None:
    if tests := [leaf for leaf in leaves_in(expression) if leaf.role == "test"]:
        raise DeclarationError(f"Remove {tests[0]} from {what}: only the form has test functions.")


def check_form(form: sympy.Expr, states: Iterable[StateVariable]) -> None:
    if form == 0 or not any(leaf.role == "test" for leaf in leaves_in(form)):
        raise DeclarationError(
            "The form has no test function. Write the residual times state.test, as in "
            "(Dt(y) * y.test + dot(grad(y), grad(y.test))) * dx."
        )
    _check_linear(form)
    _check_weak(form)
    present = {(leaf.variable, leaf.component, leaf.role) for leaf in leaves_in(form)}
    for state in states:
        for leaf in state.leaves():
            if (state, leaf.component, "test") not in present:
                raise DeclarationError(
                    f"State {leaf} has no equation. Add one, tested with {leaf.as_role('test')}."
                )
            if (state, leaf.component, "") not in present:
                raise DeclarationError(
                    f"State {leaf} does not appear in the form, so nothing determines it. Add it."
                )


def check_given(expression: sympy.Basic, what: str, owner: Variable) -> None:
    """An initial value or a parameter's value is known before the episode starts."""
    for leaf in leaves_in(expression):
        variable = leaf.variable
        if isinstance(owner, StateVariable):
            static = isinstance(variable, ControlVariable) and variable.static
            refused = isinstance(variable, StateVariable | ControlVariable) and not static
            allowed = "x, t, parameters, Data and static controls"
        else:
            refused = variable.changes or isinstance(variable, ControlVariable)
            allowed = "x, parameters and Data without times; put what varies in time in the form"
        if refused or expression.has(Difference):
            raise DeclarationError(f"There is {leaf} or Dt in {what}, which may hold {allowed}.")
    if owner.space is None:
        check_number(expression, what)


def _has_test(expression: sympy.Basic) -> bool:
    return any(leaf.role == "test" for leaf in expression.atoms(Leaf))


def _check_linear(term: sympy.Expr) -> None:
    """Every term has exactly one test function, as a factor."""
    if term == 0 or (isinstance(term, Leaf) and term.role == "test"):
        return
    tested = [arg for arg in term.args if _has_test(arg)]
    if not tested:
        raise DeclarationError(
            f"The form's term {term} has no test function. Multiply it by its state's .test."
        )
    if term.is_Add:
        parts = term.args
    elif isinstance(term, sympy.Piecewise) and not any(_has_test(c) for _, c in term.args):
        parts = [branch for branch, _ in term.args]
    elif isinstance(term, Functional) and any(map(_has_test, term.integrand.atoms(Functional))):
        raise DeclarationError(f"The form's term {term} has two measures. Give each term one.")
    elif len(tested) == 1 and isinstance(term, sympy.Mul | Functional | Difference):
        parts = tested
    else:
        raise DeclarationError(
            f"The form is not linear in its test functions, in {term}. Each term takes exactly one."
        )
    for part in parts:
        _check_linear(part)


def _check_weak(form: sympy.Expr) -> None:
    """A second derivative misses the kinks between cells, so it may only stabilize."""
    leaves = leaves_in(form)
    second = [leaf for leaf in leaves if len(leaf.axes) == 2]
    plain = [leaf for leaf in leaves if leaf.role == "test" and not leaf.axes] if second else []
    for functional in form.atoms(Functional):
        for test in plain:
            factor = functional.integrand.diff(test)
            if functional.measure.kind == "dx" and factor.has(*second) and not factor.has(H):
                raise DeclarationError(
                    "The form has a second derivative times a test function, which these elements "
                    "cannot represent. Integrate by parts: -div(grad(y)) * v becomes "
                    "dot(grad(y), grad(v))."
                )


def _vanishes(expression: sympy.Basic, delta: sympy.Expr) -> bool:
    """As in the slope of abs(x)**3, where the delta's factor is zero at its peak."""
    inner, order = delta.args[0], sum(delta.args[1:])
    symbol = min(inner.free_symbols, key=str)
    if not (slope := inner.diff(symbol)).is_nonzero:
        return False
    peak = {symbol: sympy.expand(symbol - inner / slope)}
    zeros = {
        term: sympy.S.Zero
        for term in expression.atoms(sympy.Mul)
        if delta in term.args
        and all((term / delta).diff(symbol, k).xreplace(peak) == 0 for k in range(order + 1))
    }
    return not expression.xreplace(zeros).has(delta)

"""A problem's equations, for notebooks."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import sympy
from sympy.printing.latex import LatexPrinter, greek_letters_set
from sympy.printing.precedence import PRECEDENCE

from pdectrl.forms.leaves import Difference, Leaf
from pdectrl.forms.measures import Functional, Measure, Region
from pdectrl.forms.simulator import Rate

_ESCAPES = {ord(c): rf"\{c}" for c in "$%&#_{} "} | str.maketrans(
    {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": "{<}", "'": r"\prime ", "\n": r"\ "}
)
_LONGEST = 1000  # nodes of one expression


class _Text(sympy.Symbol):
    """LaTeX that is ready."""

    @classmethod
    def class_key(cls) -> tuple:
        return 2, 0, ""  # before every other symbol in a product


_DOTS = _Text(r"\cdots")


def _name(name: Any) -> str:
    text = str(name)
    if text in greek_letters_set - {"lamda", "omicron"}:
        return rf"\{text}"
    return text if len(text) == 1 and text.isalnum() else rf"\mathrm{{{text.translate(_ESCAPES)}}}"


def _number(value: Any) -> str:
    digits, _, power = f"{float(value):.5g}".partition("e")
    return rf"{digits} \cdot 10^{{{int(power)}}}" if power else digits.replace("inf", r"\infty")


def _domain(measure: Measure) -> str:
    if measure.group is None:
        return r"\Omega" if measure.kind == "dx" else r"\partial\Omega"
    return _name(measure.group)


def _axis(axis: int, dim: int, letter: str = "x") -> str:
    return letter if dim == 1 else f"{letter}_{{{axis}}}"


class _Printer(LatexPrinter):
    def _print__Text(self, text: _Text) -> str:
        return text.name

    def _print_Float(self, value: sympy.Float) -> str:
        return _number(value)

    def _print_Axis(self, axis: Any) -> str:
        return _axis(axis.axis, axis.dim, axis.kind)

    def _print_Leaf(self, leaf: Leaf) -> str:
        variable: Any = leaf.variable
        if isinstance(variable, Region):
            group = variable.groups[variable.index] if variable.index >= 0 else "elsewhere"
            return rf"\mathbf{{1}}_{{{_name(group)}}}"
        name, below = _name(variable.name), [str(leaf.component)] * bool(variable.shape)
        if leaf.role == "test":
            name, below = r"\varphi", [name, *below]
        along = "".join(rf"\partial_{{{_axis(k, variable.space.mesh.dim)}}} " for k in leaf.axes)
        return along + name + (f"_{{{','.join(below)}}}" if below else "")

    def _print_Difference(self, rate: Difference, exp: str | None = None) -> str:
        text = r"\partial_t " + self.parenthesize(rate.args[0], PRECEDENCE["Atom"], strict=True)
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"

    def _print_Rate(self, rate: Rate) -> str:
        return r"\mathrm{simulator}"

    def _print_Functional(self, functional: Functional) -> str:
        measure, inside = functional.measure, self._print(functional.integrand)
        inside = rf"\left({inside}\right)" if functional.integrand.is_Add else inside
        if measure.kind == "at":
            return rf"\left.{inside}\right|_{{({', '.join(map(_number, measure.group))})}}"
        return rf"\int_{{{_domain(measure)}}} {inside} \, {measure.kind}"

    def _print_Add(self, expr: sympy.Add, order: Any = None) -> str:
        folded = _with_gradients(expr, self)
        return super()._print_Add(folded, order) if folded.is_Add else self._print(folded)

    def _as_ordered_terms(self, expr: sympy.Add, order: Any = None) -> list[sympy.Expr]:
        terms = super()._as_ordered_terms(expr, order)
        return sorted(terms, key=lambda e: (e.could_extract_minus_sign(), not e.has(Difference)))

    def _print_Mul(self, expr: sympy.Mul) -> str:
        late = sorted(filter(_lateness, expr.args), key=_lateness)
        if not late and sympy.pi in expr.args:  # SymPy would put it last.
            return super()._print_Mul(expr / sympy.pi * _Text(r"\pi"))
        rest = sympy.Mul(*(factor for factor in expr.args if factor not in late))
        if not late or rest.as_coeff_Mul()[1].as_numer_denom()[1] != 1:
            return super()._print_Mul(expr)
        first = rf"\left({self._print(rest)}\right)" if rest.is_Add else self._print(rest)
        first = {"1": "", "-1": "- "}.get(first, first + r"\, ")
        return first + r"\, ".join(map(self._print, late))

    def parenthesize(
        self, item: Any, level: int, is_neg: bool = False, strict: bool = False
    ) -> str:
        loose = isinstance(item, Functional | _Text) or (isinstance(item, Leaf) and item.axes)
        if loose and level == PRECEDENCE["Pow"]:
            return rf"\left({self._print(item)}\right)"
        return super().parenthesize(item, level, is_neg, strict)


def _lateness(factor: sympy.Expr) -> int:
    """A product reads best with its coefficients first, then derivatives, then test functions."""
    if isinstance(factor, Leaf):
        return 2 if factor.role == "test" else int(bool(factor.axes))
    return 3 if isinstance(factor, Functional | _Text) else int(isinstance(factor, Difference))


def _with_gradients(total: sympy.Add, printer: _Printer) -> sympy.Expr:
    """The sum with the products of gradients, which `dot` wrote out, put together again."""
    terms = set(total.args)
    for term in total.args:
        powers = term.as_powers_dict().items()
        firsts = [(f, n) for f, n in powers if isinstance(f, Leaf) and f.axes == (0,)]
        pair: list[Any] = [leaf for leaf, n in firsts if n in (1, 2) for _ in range(n)]
        if len(pair) != 2 or (dim := pair[0].variable.space.mesh.dim) == 1:
            continue
        rest = term / (pair[0] * pair[1])
        parts = [[Leaf(f.variable, f.component, (k,), f.role) for f in pair] for k in range(dim)]
        if (whole := {rest * a * b for a, b in parts}) <= terms:
            pair.sort(key=lambda leaf: leaf.role)
            a, b = (printer._print(leaf.plain.as_role(leaf.role)) for leaf in pair)
            terms = terms - whole | {rest * _Text(rf"\nabla {a} \cdot \nabla {b}")}
    return sympy.Add(*terms)


def _shortened(expr: Any, room: int = _LONGEST) -> Any:
    """With dots for what is too long to read, or to print quickly."""
    if next(islice(sympy.preorder_traversal(expr), room, None), None) is None:
        return expr
    if isinstance(expr, Functional):
        return Functional(_shortened(expr.integrand, room), expr.args[1])
    if not (expr.is_Add or expr.is_Mul) or room < 50:
        return _DOTS
    parts = [_shortened(part, room // min(len(expr.args), 8)) for part in expr.args[:8]]
    return expr.func(*dict.fromkeys(parts + [_DOTS] * (len(expr.args) > 8)))


def _tex(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return _number(value.flat[0]) if (value == value.flat[0]).all() else r"\mathrm{given}"
    if isinstance(value, tuple | sympy.MatrixBase):
        parts = [_tex(part) for part in list(value)[:6]] + [r"\ldots"] * (len(value) > 6)
        return parts[0] if len(parts) == 1 else rf"\left({', '.join(parts)}\right)"
    printer = _Printer({"mul_symbol": r"\, "})
    return r"\mathrm{free}" if value is None else printer.doprint(_shortened(value))


def _between(middle: str, lower: Any, upper: Any) -> str:
    low, high = _tex(lower), _tex(upper)
    if low == high != r"\mathrm{given}":
        return f"{middle} = {low}"
    return r" \le ".join([low] * (low != r"-\infty") + [middle] + [high] * (high != r"\infty"))


def _conditions(problem: Any, timed: bool) -> Iterator[str]:
    tests = ", ".join(rf"\varphi_{{{_name(state.name)}}}" for state in problem.states[:8])
    tests += r", \ldots" * (len(problem.states) > 8)
    yield rf"{_tex(problem.form)} = 0 \quad \forall {tests}"
    evolving = {leaf.variable for d in problem.form.atoms(Difference) for leaf in d.atoms(Leaf)}
    for state in problem.states:
        if state in evolving:
            yield f"{_name(state.name)}(0) = {_tex(state.initial)}"
        for group, value in state.dirichlet:
            where = _domain(Measure("ds", group))
            yield rf"{_name(state.name)} = {_tex(value)} \quad \text{{on }} {where}"
    for control in problem.controls:
        name = _name(control.name)
        if (bounded := _between(name, control.lower, control.upper)) != name or control.on:
            yield bounded + (rf" \quad \text{{on }} {_domain(control.on)}" if control.on else "")
    for limit in problem.constraints:
        text = _between(_tex(limit.expr), limit.lower, limit.upper)
        if limit.on is not None:
            text += rf" \quad \text{{on }} {_domain(Measure.of_group(problem.mesh, limit.on))}"
        yield text + rf" \quad \text{{at }} t = {_number(problem.horizon)}" * (
            limit.final and timed
        )


def latex(problem: Any) -> str:
    """The costs, the weak form, the initial and boundary values, the bounds and the constraints."""
    timed, end = problem.steps > 1 or problem.form.has(Difference), _number(problem.horizon)
    running, final = _tex(problem.running_cost), _tex(problem.final_cost)
    costs = [
        rf"\int_0^{{{end}}} \left[{running}\right] dt" if timed or end != "1" else running,
        rf"\left[{final}\right]_{{t = {end}}}" if timed else final,
    ]
    cost = " + ".join(c for c, part in zip(costs, (running, final), strict=True) if part != "0")
    conditions = list(islice(_conditions(problem, timed), 41))
    conditions[40:] = [r"\vdots"] * (len(conditions) > 40)
    head = rf"\text{{minimize}} \quad & {cost} \\ \text{{subject to}} \quad " if cost else ""
    return rf"$$\begin{{aligned}} {head}& " + r" \\ & ".join(conditions) + r" \end{aligned}$$"

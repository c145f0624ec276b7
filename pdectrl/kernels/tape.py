"""Pointwise arithmetic as a graph with shared subexpressions, and its derivatives.

A value is a `Node` or a float. A node has `rows` numbers in each cell: one if it is constant over
the cell, else one for each quadrature point or local degree of freedom.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any


class Node:
    __slots__ = ("args", "data", "leaves", "op", "rows", "tape")

    def __init__(self, tape: Tape, op: str, args: tuple[Node, ...], data: Any, rows: int) -> None:
        self.tape, self.op, self.args, self.data, self.rows = tape, op, args, data, rows
        # The marked leaves that the value depends on, one bit each.
        self.leaves = 0
        for arg in args:
            self.leaves |= arg.leaves

    def __add__(self, other: Value) -> Value:
        if isinstance(other, Node):
            return self.tape.node("add", self, other)
        return self._affine(1.0, other)

    def __mul__(self, other: Value) -> Value:
        return _product("multiply", self, other)

    def __neg__(self) -> Value:
        return self._affine(-1.0, 0.0)

    __radd__, __rmul__ = __add__, __mul__

    def _affine(self, factor: float, shift: float) -> Value:
        if factor == 0:
            return shift
        inner, node = self.factored()
        if inner * factor == 1 and shift == 0:
            return node
        return self.tape.node("affine", node, data=(inner * factor, shift))

    def factored(self) -> tuple[float, Node]:
        """A number and a node whose product this is."""
        if self.op == "affine" and self.data[1] == 0:
            return self.data[0], self.args[0]
        return 1.0, self


Value = Node | float


class Tape:
    """Makes each distinct node once."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}
        self._derivatives: dict[tuple[Node, Node], Value] = {}
        self._marked = 0

    def node(self, op: str, *values: Value, data: Hashable = None) -> Node:
        args = tuple(v if isinstance(v, Node) else self.node("fill", data=v) for v in values)
        key = (op, args, data)
        if key not in self._nodes:
            self._nodes[key] = Node(self, op, args, data, max((a.rows for a in args), default=1))
        return self._nodes[key]

    def mark(self, node: Node) -> Node:
        """Make a node a leaf that derivatives can be taken by."""
        node.leaves = 1 << self._marked
        self._marked += 1
        return node

    def derivative(self, value: Value, leaf: Node) -> Value:
        if not isinstance(value, Node) or not value.leaves & leaf.leaves:
            return 0.0
        if value is leaf:
            return 1.0
        if (value, leaf) not in self._derivatives:
            slopes = [self.derivative(arg, leaf) for arg in value.args]
            self._derivatives[value, leaf] = _chain_rule(value, slopes)
        return self._derivatives[value, leaf]


def apply(op: str, value: Node) -> Node:
    return value.tape.node(op, value)


def power(base: Value, exponent: Value) -> Value:
    if isinstance(exponent, Node):
        return exponent.tape.node("power", base, exponent)
    if not isinstance(base, Node) or exponent == 0:
        return math.pow(base, exponent) if isinstance(base, float) else 1.0
    if exponent == 1:
        return base
    if exponent == 0.5:
        return apply("sqrt", base)
    if (2 * exponent).is_integer() and abs(exponent) <= 16:
        if exponent < 0:
            return base.tape.node("reciprocal", power(base, -exponent))
        half = float(max(exponent // 2, 1))
        return power(base, half) * power(base, exponent - half)
    return base.tape.node("power", base, exponent)


def where(condition: Value, yes: Value, no: Value) -> Value:
    if not isinstance(condition, Node) or yes == no:
        return yes if condition else no
    return condition.tape.node("where", condition, yes, no)


def is_positive(value: Value) -> Value:
    return apply("positive", value) if isinstance(value, Node) else float(value > 0)


def _product(op: str, left: Value, right: Value) -> Value:
    if not isinstance(left, Node):
        return _product(op, right, left) if isinstance(right, Node) else left * right
    if not isinstance(right, Node):
        return left._affine(right, 0.0)
    (a, left), (b, right) = left.factored(), right.factored()
    return left.tape.node(op, left, right)._affine(a * b, 0.0)


def _chain(outer: Value, inner: Value) -> Value:
    """A product in which zero beats infinity, so that |u| u has a slope at u = 0."""
    return _product("chain", outer, inner)


def _root_of_one_less_square(a: Node) -> Value:
    return power(-(a * a) + 1.0, -0.5)


# The slope of f = op(a), from f and a.
SLOPES: dict[str, Callable[[Node, Node], Value]] = {
    "reciprocal": lambda f, a: -(f * f),
    "sqrt": lambda f, a: 0.5 * power(f, -1.0),
    "exp": lambda f, a: f,
    "log": lambda f, a: power(a, -1.0),
    "sin": lambda f, a: apply("cos", a),
    "cos": lambda f, a: -apply("sin", a),
    "tan": lambda f, a: f * f + 1.0,
    "sinh": lambda f, a: apply("cosh", a),
    "cosh": lambda f, a: apply("sinh", a),
    "tanh": lambda f, a: -(f * f) + 1.0,
    "asin": lambda f, a: _root_of_one_less_square(a),
    "acos": lambda f, a: -_root_of_one_less_square(a),
    "atan": lambda f, a: power(a * a + 1.0, -1.0),
    "erf": lambda f, a: 2 / math.sqrt(math.pi) * a.tape.node("exp", -(a * a)),
    "floor": lambda f, a: 0.0,
    "positive": lambda f, a: 0.0,
}


def _chain_rule(node: Node, slopes: list[Value]) -> Value:
    op, args = node.op, node.args
    if op == "add":
        return slopes[0] + slopes[1]
    if op == "affine":
        return node.data[0] * slopes[0]
    if op in ("multiply", "chain"):
        return _chain(args[1], slopes[0]) + _chain(args[0], slopes[1])
    if op == "where":
        return where(args[0], slopes[1], slopes[2])
    if op == "power":
        base, exponent = (a.data if a.op == "fill" else a for a in args)
        by_base = _chain(exponent * power(base, exponent + -1.0), slopes[0])
        return by_base + _chain(_chain(node, apply("log", args[0])), slopes[1])
    if op == "atan2":
        y, x = args
        return _chain(power(x * x + y * y, -1.0), _chain(x, slopes[0]) + -_chain(y, slopes[1]))
    return _chain(SLOPES[op](node, args[0]), slopes[0])

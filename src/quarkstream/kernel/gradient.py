"""Reverse-mode differentiation of one trace.

For out(x) = f(a(x + d), ...), the gradient in a(y) comes from the copy of f at y - d. So the adjoint lays the copies of
the trace for each displacement side by side, and differentiates them in the numbers of its own site. It only gathers.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from quarkstream.errors import KernelError
from quarkstream.kernel.algebra import each, real_parts, where
from quarkstream.kernel.ir import BOOL, U32, Graph, Node
from quarkstream.kernel.numbers import Complex, Real
from quarkstream.kernel.schedule import reachable
from quarkstream.kernel.trace import Displacement, Trace
from quarkstream.kernel.tracer import Site, TracedArray

Part = tuple[int, int]  # a slot, and a component of its element
HERE: Displacement = (0, 0, 0, 0)
_SHORTCUT = "shortcut"  # marks a select that takes its first branch, but is differentiated in its second


# For each operation, a rule for each operand: what its gradient gains from the gradient g of the result r.
# `a(k)` is the value of operand k. None stands for an operand that has no gradient.
Rule = Callable[[Any, Callable[[int], Any], Callable[[], Any]], Any]
RULES: dict[str, tuple[Rule | None, ...]] = {
    "add": (lambda g, a, r: g, lambda g, a, r: g),
    "sub": (lambda g, a, r: g, lambda g, a, r: -g),
    "neg": (lambda g, a, r: -g,),
    "mul": (lambda g, a, r: g * a(1), lambda g, a, r: g * a(0)),
    "fma": (lambda g, a, r: g * a(1), lambda g, a, r: g * a(0), lambda g, a, r: g),
    "div": (lambda g, a, r: g / a(1), lambda g, a, r: -g * r() / a(1)),
    "sqrt": (lambda g, a, r: 0.5 * g / r(),),
    "exp": (lambda g, a, r: g * r(),),
    "log": (lambda g, a, r: g / a(0),),
    "sin": (lambda g, a, r: g * a(0).cos(),),
    "cos": (lambda g, a, r: -g * a(0).sin(),),
    "acos": (lambda g, a, r: -g / (1 - a(0) * a(0)).sqrt(),),
    "fabs": (lambda g, a, r: where(a(0) < 0, -g, g),),
    "floor": (None,),
    "cast": (lambda g, a, r: g,),
    "select": (None, lambda g, a, r: where(a(0), g, 0), lambda g, a, r: where(a(0), 0, g)),
    _SHORTCUT: (None, None, lambda g, a, r: g),
    "store": (None, None, lambda g, a, r: g),
    "sum": (lambda g, a, r: g,),
}
LINEAR = ("add", "sub", "neg", "cast", "select", "store", "sum")


class Seed(NamedTuple):
    """The gradient of an output. Without `gradient` it is 1. Components that are not listed have none."""

    slot: int
    components: tuple[int, ...]
    gradient: Any = None


class Target(NamedTuple):
    """Components of an input, whose gradient goes to finish(x, gradient, *arguments)."""

    slot: int
    components: tuple[int, ...]
    finish: Callable[..., None]
    arguments: tuple[Any, ...]


def with_shortcut(formula: Any, shortcut: Any) -> Any:
    """Inside a kernel: the value of `shortcut`, with the gradient of `formula`. The two must be equal."""

    def one(full: Any, cheap: Any) -> Any:
        if isinstance(full, Complex):
            return Complex(one(full.real, cheap.real), one(full.imag, cheap.imag))
        graph = full.graph
        always = graph.node("eq", BOOL, (graph.node("const", U32, (), 0),) * 2)  # compilers drop the other branch
        return Real(
            graph, graph.node("select", full.type, (always, cheap.signed_node(), full.signed_node()), _SHORTCUT)
        )

    return each(one, formula, shortcut)


def displacement_of(site: Node) -> Displacement | None:
    """None for a site that was computed."""
    return HERE if site.op == "site" else site.attr if site.op == "neighbour" else None


def _kind(node: Node) -> str:
    return _SHORTCUT if node.attr == _SHORTCUT else node.op


def differentiable_operands(node: Node) -> Iterable[int]:
    if node.op == "bitcast":
        return (0,)  # to be refused if a gradient comes this way
    if not node.type.is_float or not node.args or node.op == "load":
        return ()
    rules = RULES.get(_kind(node), (True,) * len(node.args))
    return [k for k, rule in enumerate(rules) if rule and node.args[k].type.is_float]


def downstream(nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """`sources`, and those of the ordered `nodes` that change with them. Bits taken from a number change with it."""
    found = set(sources)
    for node in nodes:
        if found.isdisjoint(node.args):
            continue
        is_bits = node.type is U32 and node.op != "cast"
        if is_bits or any(node.args[k] in found for k in differentiable_operands(node)):
            found.add(node)
    return found


def _perhaps_infinite(nodes: list[Node]) -> set[Node]:
    """Those that follow a singular function in a branch of `where`. If it is dropped, they must give 0 and not NaN."""
    found = {node for node in nodes if node.op in ("div", "sqrt", "log", "acos", "exp") and node.type.is_float}
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    branches = reachable([arg for node in nodes if node.op == "select" for arg in node.args[1:]])
    return {node for node in branches if node in found and node.op not in LINEAR}


def _side_by_side(trace: Trace, outputs: list[Node], displacements: Sequence[Displacement], columns: int) -> list[Node]:
    """A copy of `outputs` at minus each displacement, and for each of so many columns. Equal nodes are shared."""
    graph, needed, copies = Graph(U32, 1, 0), set(reachable(outputs)), []
    nodes = [node for node in trace.nodes if node in needed]
    for column in range(columns or 1):
        for back in displacements:
            twins: dict[Node, Node] = {}
            for node in nodes:
                op, attr = node.op, node.attr
                if op in ("site", "neighbour"):
                    op, attr = "neighbour", tuple(d - b for d, b in zip(attr or HERE, back))
                elif op == "column" and columns:
                    attr = column
                twins[node] = graph.node(op, node.type, tuple(twins[arg] for arg in node.args), attr)
                if op == "sum":  # which column it belongs to, and that equal terms of two copies both count
                    twins[node] = graph.node(op, node.type, twins[node].args, (*attr, column, back))
            copies += [twins[node] for node in outputs]
    return reachable(copies)


def _needed(node: Node) -> tuple[Node, ...]:
    return node.args[1:2] if node.attr == _SHORTCUT else node.args


def ingredients(nodes: Iterable[Node], known: Container[Node] = ()) -> set[Node]:
    """`nodes`, and what their values take beyond the `known`."""
    found, stack = set(), list(nodes)
    while stack:
        if (top := stack.pop()) not in known and top not in found:
            found.add(top)
            stack += _needed(top)
    return found


class _Values:
    """Computes the values of a trace's nodes again, each when it is first needed."""

    def __init__(self, x: Site, arrays: Sequence[TracedArray], numbers: Sequence[Real], first_column: Any) -> None:
        self.x, self.numbers, self.first_column = x, numbers, first_column
        self.arrays = [array.to(array.type) for array in arrays]
        self._known: dict[Node, Any] = {}
        self._elements: dict[Any, list[Any]] = {}

    def __call__(self, node: Node) -> Any:
        for new in sorted(ingredients([node], self._known), key=lambda node: node.position):
            value = self._compute(new, [self._known[arg] for arg in _needed(new)])
            self._known[new] = value if isinstance(value, Real) else self.x.column.constant(value, new.type)
        return self._known[node]

    def column(self, offset: int | None) -> Any:
        return self.x.column if self.first_column is None else self.first_column + offset

    def read(self, array: TracedArray, site: Any, column: Any, component: int) -> Any:
        key = (array, site.node, column.node)
        if key not in self._elements:
            element = array[site, column]
            self._elements[key] = real_parts(element) if array.element.is_complex else list(np.ravel(element))
        return self._elements[key][component]

    def _compute(self, node: Node, args: list[Any]) -> Any:
        if node.attr == _SHORTCUT:
            return args[0]
        match node.op:
            case "neighbour":
                site = self.x
                for mu, distance in enumerate(node.attr):
                    site = site.step(mu, distance)
                return site.index
            case "column":
                return self.column(node.attr)
            case "number":
                return self.numbers[node.attr].to(node.type)
            case "load":
                return self.read(self.arrays[node.attr[0]], args[0], args[1], node.attr[1])
            case "fma":
                return args[0] * args[1] * node.attr[0] + args[2] * node.attr[1]
            case "add" | "sub" if node.type.is_float:
                return args[0] + (args[1] if node.op == "add" else -args[1])
            case "mul" if node.type.is_float:
                return args[0] * args[1]
            case "neg" if node.type.is_float:
                return -args[0]
        graph = self.x.column.graph
        return Real(graph, graph.node(node.op, node.type, tuple(arg.signed_node() for arg in args), node.attr))


def adjoint(
    x: Site,
    trace: Trace,
    arrays: Sequence[TracedArray],
    numbers: Sequence[Real],
    seeds: Sequence[Seed],
    targets: Sequence[Target],
    displacements: Sequence[Displacement],
    columns: tuple[Any, int] | None,
) -> None:
    """The kernel that carries `seeds` back through `trace`, to what it reads of `targets` at `displacements`.

    A target that all columns share gets the sum over `columns`, which are the first one and their count.
    """
    first_column, count = columns or (None, 0)
    seeded = {(seed.slot, component): seed for seed in seeds for component in seed.components}
    wanted = {(target.slot, component) for target in targets for component in target.components}
    outputs = [node for node in trace.nodes if node.op in ("store", "sum") and node.attr in seeded]
    nodes = _side_by_side(trace, outputs, displacements, count)
    own = [node for node in nodes if node.op == "load" and node.attr in wanted and node.args[0].attr == HERE]
    active, value = downstream(nodes, own), _Values(x, arrays, numbers, first_column)

    def seed_of(node: Node) -> Any:
        gradient = seeded[node.attr[:2]].gradient
        if gradient is None:
            return 1
        site, column = (x.index, value.column(node.attr[2])) if node.op == "sum" else map(value, node.args[:2])
        return value.read(gradient, site, column, node.attr[1])

    gradients: dict[Node, Any] = {}
    guarded = _perhaps_infinite(nodes)
    for node in reversed(nodes):
        if node not in active or node.op == "load":
            continue
        g = seed_of(node) if node.op in ("store", "sum") else gradients.pop(node, 0)
        if not isinstance(g, Real) and g == 0:
            continue
        if node.op not in RULES:
            raise KernelError(f"{trace.name} cannot be differentiated through its {node.op}: give it a rule")
        for k in differentiable_operands(node):
            if (operand := node.args[k]) in active:
                rule, sign = RULES[_kind(node)][k], node.attr[k // 2] if node.op == "fma" else 1
                term = rule(g * sign, lambda k: value(node.args[k]), lambda: value(node))  # type: ignore[misc]  # noqa: B023
                gradients[operand] = gradients.get(operand, 0) + (where(g == 0, 0, term) if node in guarded else term)

    found: dict[Part, Any] = {}
    for node in own:
        found[node.attr] = found.get(node.attr, 0) + gradients.get(node, 0)
    for target in targets:
        element = arrays[target.slot].element
        parts = [found.get((target.slot, k), 0) if k in target.components else 0 for k in range(element.components)]
        target.finish(x, as_element(parts, element.shape, element.is_complex), *target.arguments)


def as_element(parts: list[Any], shape: tuple[int, ...], is_complex: bool) -> Any:
    entries = list(map(Complex, parts[::2], parts[1::2])) if is_complex else parts
    return np.array(entries, object).reshape(shape)[()]

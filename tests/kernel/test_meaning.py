"""A kernel computes what its Python says, or is refused."""

import functools
import itertools
import numbers
import shelve
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import oracle
import pytest
from cuda_on_host import CudaOnHost
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import error

import quarkstream as qs
from quarkstream.kernel.algebra import where
from quarkstream.lattice import blas

SHAPE = (4, 2, 2, 6)
REAL = qs.Element((), False)
RHO = 2.0


def batch(columns, element=()):
    array = oracle.normal((columns, *SHAPE, *element))
    return array, qs.Field.from_numpy(array, "cpu", element=qs.Element(element))


def test_constant_arrays_and_complex_exponentials(device):
    @qs.Kernel
    def rotate(x, out, a, matrix):
        out[x] = matrix @ np.exp(a[x]) * np.exp(1j * a[x][0].real)

    array, matrix = oracle.normal((*SHAPE, 3)), oracle.normal((3, 3))
    a = qs.Field.from_numpy(array, device)
    out = a.like()
    for _ in range(2):
        matrix[0, 1] += 1
        rotate(out, a, matrix.T)
        assert error(out.to_numpy(), np.exp(array) @ matrix * np.exp(1j * array[..., :1].real)) < 1e-14


class Action:
    weight = 2.0

    def __init__(self):
        self.table, self.calls = {"c": [2.0]}, 0

    @property
    def first(self):
        return self.table["c"][0]

    def __call__(self):
        return self.weight


@dataclass(slots=True, eq=False)
class Slotted:
    mass: float = 2.0


class Term(NamedTuple):
    power: int

    def value(self):
        return RHO**self.power


def read_rho():
    return RHO


def changing():
    """Ways to read a number that is 2, each with a way to change it."""
    action, other, slotted, array, space = Action(), Action(), Slotted(), np.full(3, 2.0), SimpleNamespace(a1=2.0)
    module, enclosed, here = ModuleType("settings"), 2.0, sys.modules[__name__]
    module.c, view, rho = 2.0, array[1:], functools.partial(setattr, here, "RHO")

    def enclose(value):
        nonlocal enclosed
        enclosed = value

    def reloaded():
        return 2.0

    def reload(value):
        reloaded.__code__ = eval(f"lambda: {value}").__code__

    @functools.wraps(read_rho)
    def disguised():
        return RHO

    disguised.__module__ = "quarkstream.gauge"
    each, ufunc = np.vectorize(lambda n: n * RHO), np.frompyfunc(lambda n: n * RHO, 1, 1)
    polynomial, table = np.polynomial.Polynomial([2.0]), {"c": 2.0}
    closed, values = shelve.Shelf({}), table.values()
    closed.close()
    return {
        "global": (read_rho, rho),
        "global of a callee": (lambda: sum(read_rho() for _ in range(1)), rho),
        "global of a method": (Term(1).value, rho),
        "global behind np.vectorize": (lambda: float(each(1)), rho),
        "global behind np.frompyfunc": (lambda: ufunc(1), rho),
        "global beside a closed mapping": (lambda unread=closed: RHO, rho),
        "NumPy's object": (lambda: polynomial(1), lambda value: setattr(polynomial, "coef", np.array([value]))),
        "view of a dict": (lambda: sum(values), lambda value: table.update(c=value)),
        "code": (reloaded, reload),
        "wrapper": (disguised, rho),
        "closure": (lambda: enclosed, enclose),
        "property": (lambda: action.first, lambda value: action.table["c"].__setitem__(0, value)),
        "callable object": (other, lambda value: setattr(other, "weight", value)),
        "class attribute": (action.__call__, lambda value: setattr(Action, "weight", value)),
        "slot": (functools.partial(lambda p: p.mass, slotted), lambda value: setattr(slotted, "mass", value)),
        "view of an array": (lambda v=view: v[0], array.fill),
        "computed name": (lambda n=1: getattr(space, f"a{n}"), lambda value: setattr(space, "a1", value)),
        "module": (lambda: module.c, lambda value: setattr(module, "c", value)),
    }


@qs.Kernel
def fill(x, out, read):
    out[x] = read()


@pytest.mark.parametrize("name", changing())
def test_a_launch_sees_what_has_changed(name):
    (read, change), out = changing()[name], qs.Field.empty(qs.Lattice(SHAPE, "cpu"), REAL)
    for value in (2.0, 3.0, 2.0):
        change(value)
        fill(out, read)
        assert np.all(out.to_numpy() == value)


def test_what_a_kernel_does_not_read_causes_no_new_trace():
    action, out = Action(), qs.Field.empty(qs.Lattice(SHAPE, "cpu"), REAL)
    first = fill.trace(out, action)[0]
    action.calls += 1
    assert fill.trace(out, action)[0] is first
    for read, _ in changing().values():
        assert fill.trace(out, read)[0] is fill.trace(out, read)[0]


def test_what_a_trace_cannot_hold_is_refused():
    _, a = batch(1)
    total, counter, kept = qs.Scalars(a.device), itertools.count(2), []

    def stash(x, out, n):
        kept.append(out[x])
        out[x] = kept[0] * n

    for read in (np.random.default_rng(0).normal, lambda: next(counter)):
        with pytest.raises(qs.KernelError, match="each time"):
            fill(a, read)
    for read in (lambda: total.get()[0], lambda: a.norm2()[0], lambda: a.to_numpy().sum()):
        with pytest.raises(qs.KernelError, match="not given"):
            fill(a, read)
    with pytest.raises(qs.KernelError, match="named tuple"):
        fill(a, {"c": 1})
    qs.Kernel(stash)(a, 2)
    with pytest.raises(qs.KernelError, match="each time"):
        qs.Kernel(stash)(a, 3)


def on_coordinates(formulas, device="cpu"):
    """The values of `formulas(x, t, n, where)` from a kernel, and from Python's own integers. n is 3."""

    @qs.Kernel
    def evaluate(x, out, coordinates, n):
        out[x] = formulas(coordinates[x][0], coordinates[x][3], n, where)

    expected = np.array([[formulas(x, t, 3, lambda c, a, b: a if c else b) for x in range(6)] for t in range(4)], float)
    lattice = qs.Lattice(SHAPE[::-1], device)
    out = qs.Field.empty(lattice, qs.Element(expected.shape[2:], False))
    evaluate(out, lattice.coordinates, np.uint32(3))
    return out.to_numpy()[:, 0, 0], expected


@pytest.mark.parametrize("device", ["cpu", "sunway", CudaOnHost, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_coordinates_and_comparisons_are_pythons_integers(device):
    def formulas(x, t, n, where):
        return [
            *(1 - 2 * (x & 1), (-1) ** (x - t), -x, abs(x - 3), (x - 3) // 2, (x - 3) % 5, x % -4, (x - 3) >> 1, ~x),
            *(x - 3 < 0, x > -1, n > -1, x < 2.5, x == -1, x - t != -1, x - n, (t - n) % 6, (n - x) // 2, (x - 2) * n),
            *(x * 2654435761 % 1001, (x * 10**12 + t) // 7, x * 10**12 & 255, 1 << x % 8, (x - 3) ** 3, (x + 1) ** -1),
            x <= t,
            *(x / 2, 49 * x / 49 // 1, 0.5 - x, 0.5 * t - n, x * 2.0 - 7, np.sqrt(x), np.exp(-x), 7 // (x + 1)),
            *((x > 1) + (t > 1), (x > 1) * 2, 1 - 2 * (x > t), -(x > 1), (x > 1) * 0.5, (x > 1) & 2, (x > 1) - (t > 1)),
            *(where(x & 1, -x, t), where(x > 1, x, -0.5), where(x > 1, n, -1), where(0.5 * x, 1, 2), (x - 3) ^ t),
            *(1.0 * x // 0.1, 49.0 * x // 49, 1.0 * x % 0.1, 1.0 * x % -4, 1.0 * x - np.uint32(2), (x - 1j * t).imag),
            *(x + 1j * t == 1 + 2j, 1.0 * x != 1j, x == t + 0j, abs(x - 2j), ((x - 1j) ** 2).real, (1.0 * x) ** 0.5),
        ]

    np.testing.assert_allclose(*on_coordinates(formulas, device if isinstance(device, str) else device()), rtol=1e-15)


def combined(parts):
    operators = st.sampled_from(["+", "-", "*", "&", "|", "^", "<", "=="])
    constants = st.sampled_from(["// 3", "// -2", "% 7", "% -3", ">> 1", "<< 9", "* 100003"])
    binary = st.builds("({} {} {})".format, parts, operators, parts)
    return binary | st.builds("({} {})".format, parts, constants) | st.builds("abs(-{})".format, parts)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.recursive(st.sampled_from(["x", "t", "(x - 3)", "(2 - t)", "-5"]), combined, max_leaves=8))
def test_any_integer_formula_is_right_or_refused(text):
    try:
        assert np.array_equal(*on_coordinates(eval(f"lambda x, t, n, where: [{text}]")))
    except qs.KernelError as refusal:
        assert "too large" in str(refusal)


def test_real_and_imaginary_parts_of_arrays():
    def parts(v):
        turned, both = oracle.GAMMA[0] @ v, np.stack([v, v])
        return v.real + 2 * np.imag(turned) + 3 * both[1].imag + (v[0] * np.arange(4)).imag + np.dot(v, np.eye(4)).real

    array, a = batch(1, (4,))
    qs.Kernel(lambda x, a: a.__setitem__(x, parts(a[x])))(a)
    assert error(a.to_numpy(), np.apply_along_axis(parts, -1, array[0])) < 1e-15


@pytest.mark.parametrize(
    "built",
    [
        "np.array([v[1], v[0]])",
        "np.stack([v[1], 2j * v[0]])",
        "np.asarray(v)",
        "np.eye(2)[::-1] @ [v[0], 1j]",
        "np.diag([v[0], v[1]]).sum(axis=0)",
    ],
)
def test_parts_of_arrays_that_a_kernel_builds(built):
    parts = eval(f"lambda v: ({built}).real + 2 * ({built}).imag + 4 * np.imag([v[0], v[1]]) + np.array([1j, 2]).imag")
    (array, a), numpys = batch(1, (2,)), dict(vars(np.ndarray))
    qs.Kernel(lambda x, a: a.__setitem__(x, parts(a[x])))(a)
    assert error(a.to_numpy(), np.apply_along_axis(parts, -1, array[0])) < 1e-15
    assert dict(vars(np.ndarray)) == numpys


def test_numbers_are_of_the_types_that_they_stand_for():
    def kinds(z, n):
        values, types = (z, z.real, n, n > 1), (complex, float, int, bool, np.complexfloating, numbers.Real)
        return [isinstance(value, kind) for value in values for kind in types] + [np.isscalar(z)]

    (_, a), expected = batch(1), kinds(np.complex128(1j), 2)
    out = qs.Field.empty(a.lattice, qs.Element((len(expected),), False))
    qs.Kernel(lambda x, out, a, c: out.__setitem__(x, kinds(a[x], c[x][0])))(out, a, a.lattice.coordinates)
    assert np.all(out.to_numpy() == expected)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_the_adjoint_of_a_numpy_matrix():
    array, a = batch(1, (3, 3))
    qs.Kernel(lambda x, a: a.__setitem__(x, np.asmatrix(a[x]).H * np.iscomplexobj([1j])))(a)
    assert np.array_equal(a.to_numpy(), array[0].conj().swapaxes(-1, -2))


def test_numpy_is_as_it_was_for_other_threads_and_after_an_error():
    def answers():
        objects = np.array([1j, 2], object)
        return list(objects.imag), np.iscomplexobj(objects), list(np.array([1j, 2]).imag)

    def attributes():
        return np.correlate, np.matrix.H, np.ndarray.real, np.ndarray.imag

    def failing(x, a):
        with ThreadPoolExecutor() as other:
            raise ArithmeticError(other.submit(answers).result())

    before = attributes()
    with pytest.raises(ArithmeticError) as raised:
        qs.Kernel(failing)(batch(1)[1])
    assert raised.value.args == (answers(),) and attributes() == before


def test_assigning_to_part_of_a_site_stores_it():
    @qs.Kernel
    def change(x, a):
        copy = a[x]
        copy[1] = 7
        a[x][0] = a[x][1]
        a[x][1][2] += a.to(qs.F64)[x][0, 0]
        a[x][2, 1:] *= 2
        a[x].T[0, 2] = 5

    (array,), a = batch(1, (3, 3))
    change(a)
    array[..., 0, :] = array[..., 1, :]
    array[..., 1, 2] += array[..., 0, 0]
    array[..., 2, 1:] *= 2
    array[..., 2, 0] = 5
    assert np.array_equal(a.to_numpy(), array)


def test_a_kernel_runs_over_its_first_field_even_after_scalars():
    array, a = batch(1)
    total = qs.Scalars(a.device)
    qs.Kernel(lambda x, total, a: total.accumulate(a[x].real))(total, a)
    assert total.get()[0] == pytest.approx(array.real.sum())


def test_columns_may_be_exchanged_where_nothing_races(device):
    @qs.Kernel
    def exchange(x, a):
        a[x, 0], a[x, 1] = a[x, 1], a[x, 0] + a[x, 2]

    @qs.Kernel
    def rotate(x, out, a, coordinates):
        out[x] = a[x, (x.column - 1) % 3] + a[x, coordinates[x][3] % 3]

    array = batch(3)[0]
    a = qs.Field.from_numpy(array, device, element=qs.Element())
    out = a.like()
    exchange(a)
    rotate(out, a, a.lattice.coordinates)
    array = np.array([array[1], array[0] + array[2], array[2]])
    assert np.array_equal(out.to_numpy(), np.roll(array, 1, 0) + np.array([array[t % 3, t] for t in range(4)]))


# a and b have three columns, u has one, m holds vectors, s is Scalars, c the coordinates, and n is np.uint32(1).
REFUSED = {
    "b[x] = a[x] if a[x] else 0": "branch",
    "b[x] = a[x] if a[x] == 1 else 0": "branch",
    "b[x] = a[x] if a[x].real != 1j * a[x] else 0": "branch",
    "b[x] = 1 if x == (0, 0, 0, 0) else 0": "coordinates",
    "b[x] = a[x.step(4)]": "direction",
    "b[x] = a[x.step(-1)]": "direction",
    "b[x] = a[x.step('t')]": "direction",
    "b[x] = a[x.step(0, 0.5)]": "distance",
    "b[x] = a[x.step(0, n)]": "distance",
    "b[x] = a[x, 3]": "column 3",
    "b[x] = a[x, -1]": "column -1",
    "b[x] = u[x, 1]": "column 1",
    "b[x] = a[x, x.column - 1]": "column -1",
    "b[x, x.column + n] = a[x]": "column 3",
    "b[x] = a[x, c[x][0]]": "may leave",
    "b[x] = a[x, a[x].real.to(qs.U32)]": "may leave",
    "b[x] = a[0]": "by a number",
    "b[x] = a[x.index + 1]": "by a number",
    "b[x] = s[1]": "Scalars are indexed",
    "a[x] = a[x, (x.column + 1) % 3]": "overwrites a column",
    "a[x] = a[x, (x.column + n) % 3]": "overwrites a column",
    "a[x] = a[x] - a[x, 0]": "overwrites a column",
    "a[x] = a[x, c[x][0] % 3]": "overwrites a column",
    "b[x] = a[x]; u[x] += 1": "overwrites a column",
    "b[x, x.column // 2] = a[x]": "one place",
    "b[x, x.column * (1 - n)] = a[x]": "one place",
    "b[x] = a[x]; b[x.step(0)] = 0": "neighbours",
    "a[x.step(0)] = a[x]": "neighbours",
    "s[x] = a[x].real": "accumulate",
    "s[x] += 1": "accumulate",
    "s.accumulate(a[x].real); b[x] = s[x]": "next one",
    "c[x] = 0": "coordinates",
    "b[x] = (c[x][0] + 1) ** 9": "too large",
    "b[x] = c[x][0] // 0": "zero",
    "b[x] = a[x] * np.iscomplexobj(a[x])": "does not work",
    "b[x] = np.iscomplex(a[x] * np.ones(1))[0]": "does not work",
    "b[x] = np.correlate([a[x], u[x]], v=(u[x], a[x]))[0]": "correlate does not work",
    "b[x] = np.isrealobj(np.array([a[x], 1]))": "isrealobj does not work",
    "b[x] = a[x].real & 1": "bit operations",
    "return a[x]": "returns",
    "v = m[x]; v[0] = 1": "never stores",
    "m[x].fill(0)": "never stores",
    "m[x] = np.nan_to_num(m[x])": "nan_to_num",
}


@pytest.mark.parametrize("line", REFUSED)
def test_refusals(line):
    (array, a), (_, b), (_, u), (_, m), namespace = batch(3), batch(3), batch(1), batch(3, (2,)), {"qs": qs, "np": np}
    exec(f"def kernel(x, a, b, u, m, s, c, n): {line}", namespace)
    with pytest.raises(qs.KernelError, match=REFUSED[line]):
        qs.Kernel(namespace["kernel"])(a, b, u, m, qs.Scalars(a.device, 3), a.lattice.coordinates, np.uint32(1))
    assert np.array_equal(a.to_numpy(), array)


def test_columns_are_not_copied_onto_themselves():
    array, a = batch(4)
    with pytest.raises(qs.KernelError, match="overwrites a column"):
        blas.copy_columns(a, 1, a, 0, 2)
    blas.copy_columns(a, 2, a, 0, 2)
    assert np.array_equal(a.to_numpy(), array[[0, 1, 0, 1]])


@pytest.mark.parametrize("dims", [(4, 4, 4, 8), (4, 4, 4, 4), (2, 4, 6, 2)])
def test_an_array_of_four_columns_is_not_taken_for_another_lattice(dims):
    array, element = oracle.normal((4, *dims[::-1], 3)), qs.Element((3,))
    field = qs.Field.from_numpy(array, "cpu", element=element)
    assert (field.lattice.dims, field.columns) == (dims, 4)
    assert np.array_equal(field.to_numpy(), array)
    with pytest.raises(qs.InputError, match="4 columns or one"):
        qs.Field.from_numpy(array, "cpu")
    if len(set(dims)) > 1:
        assert qs.Field.from_numpy(array, lattice=field.lattice).columns == 4


def test_an_array_from_elsewhere_that_looks_like_columns_is_refused():
    with pytest.raises(qs.InputError, match="4 columns or one"):
        qs.Field.from_numpy(np.ones((4, 8, 6, 6, 6, 5)), "cpu")

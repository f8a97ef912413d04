"""Gradients of recorded programs, against finite differences."""

from itertools import pairwise

import numpy as np
import pytest

import quarkstream as qs
from quarkstream.kernel.algebra import dagger, inner, norm2, where
from quarkstream.lattice import blas

VECTOR, MATRIX, REAL = qs.Element((3,)), qs.Element((3, 3)), qs.Element((), False)


@pytest.fixture
def lattice(device):
    return qs.Lattice((4, 2, 2, 4), device)


def noise(lattice, element, seed, columns=1):
    rng, shape = np.random.default_rng(seed), (columns, *lattice.shape, *element.shape)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if element.is_complex else 0)
    field = qs.Field.empty(lattice, element, qs.F64, columns)
    field.read_from(lattice.device.asarray(values))
    return field


def check(function, *inputs, has_run=False):
    """`function` launches kernels on `inputs` and returns their totals."""
    with inputs[0].device.record() as program:
        totals = function(*inputs)
    gradients = [field.like() for field in inputs]
    backward = qs.gradient(program, totals, dict(zip(inputs, gradients)), has_run=has_run)
    if has_run:
        program()
    backward()
    backward()
    for field, found in zip(inputs, gradients):
        direction, start, values = noise(field.lattice, field.element, 99, field.columns), field.copy(), []
        for step in (1e-5, -1e-5, 0.0):
            blas.combine(field, [(1.0, start), (step, direction)])
            program()
            values.append(sum(total.get().sum() for total in totals))
        assert found.inner(direction).sum().real == pytest.approx((values[0] - values[1]) / 2e-5, rel=1e-7)
    return backward


@qs.Kernel
def square(x, field, total):
    total.accumulate(norm2(field[x]))


def squared(field):
    total = qs.Scalars(field.device, field.columns)
    square(field, total)
    return [total]


@qs.Kernel
def every_function(x, out, a, c):
    u, v = a[x], a[x.step(3, 2)]
    smooth = np.sin(u) * np.cos(v) + np.exp(u * c) / (2 + v * v) + np.log(1 + u * u) + np.arccos(np.sin(v) * 0.5)
    out[x] = smooth + abs(v) * u + where(u > 0, np.sqrt(abs(u) + 1), -v) + np.sqrt(1 + v * v) + (u * 0.01).floor()


def test_every_rule(lattice):
    def function(a):
        out = a.like()
        every_function(out, a, 0.3)
        return squared(out)

    check(function, noise(lattice, REAL, 1))


def test_the_branch_that_where_drops_may_be_singular(lattice):
    @qs.Kernel
    def length(x, a, total):
        total.accumulate(where(norm2(a[x]) > 0, np.sqrt(norm2(a[x])), 0))

    a, total = qs.Field.zeros(lattice, VECTOR), qs.Scalars(lattice.device)
    with lattice.device.record() as program:
        length(a, total)
    qs.gradient(program, total, {a: (out := a.like())})()
    assert out.norm2() == 0


@qs.Kernel
def transport(x, out, U, psi, mu, keep):
    moved = U[x] @ psi[x.step(mu)] + dagger(U[x.step(mu, -1)]) @ psi[x.step(mu, -1)]
    out[x] = moved + (out[x] * keep if keep is not None else 0)


@pytest.mark.parametrize("has_run", [False, True])
def test_scratch_fields_are_computed_again_and_sums_pass_through(lattice, has_run):
    def function(U, psi):
        scratch, other, total = psi.like(), psi.like(), qs.Field.zeros(lattice, VECTOR)
        for mu in (0, 3):
            transport(scratch, U, psi, mu, None)
            transport(other, U, scratch, 0, None)
            transport(scratch, U, other, 3, None)
            transport(total, U, scratch, mu, 1 if mu else 0.5)
        return squared(total)

    check(function, noise(lattice, MATRIX, 1), noise(lattice, VECTOR, 2), has_run=has_run)


def test_parities_and_columns(lattice):
    def function(U, psi):
        even, both = qs.Field.empty(lattice.parity[qs.EVEN], VECTOR, columns=3), psi.like()
        transport(even, U, psi, 0, None)
        blas.copy(both, psi)
        transport(both, U, even, 3, None, over=lattice.parity[qs.ODD])
        return squared(both)

    check(function, noise(lattice, MATRIX, 1), noise(lattice, VECTOR, 2, columns=3))


def test_a_field_may_be_changed_in_place(lattice):
    @qs.Kernel
    def power(x, a):
        a[x] = a[x] @ a[x] * 0.3

    def function(U):
        V = U.copy()
        power(V)
        power(V)
        return squared(V)

    check(function, noise(lattice, MATRIX, 1))


def test_a_given_gradient_of_a_field_is_left_alone(lattice):
    U, psi, weight = noise(lattice, MATRIX, 1), noise(lattice, VECTOR, 2), noise(lattice, VECTOR, 3)
    out, found, before = psi.like(), psi.like(), weight.to_numpy()
    with lattice.device.record() as program:
        transport(out, U, psi, 0, None)
        transport(out, U, psi, 3, 0.5)
    qs.gradient(program, {out: weight}, {psi: found})()
    program()
    assert found.inner(psi).real == pytest.approx(weight.inner(out).real)
    assert (weight.to_numpy() == before).all()


@pytest.mark.parametrize("waits", [False, True])
def test_own_rule(lattice, waits):
    @qs.Kernel
    def cube(x, out, a):
        out[x] = a[x] ** 3

    @qs.Kernel
    def add_slope(x, d_a, d_out, a):
        d_a[x] = d_a[x] + 3 * a[x] ** 2 * d_out[x]

    def function(a):
        middle, out = a.like(), a.like()
        every_function(middle, a, 0.3)
        qs.with_rule(
            lambda: cube(out, middle), lambda d, d_out: add_slope(d[0], d_out[0], middle), [middle], [out], waits=waits
        )
        return squared(out) + squared(middle)

    check(function, noise(lattice, REAL, 1))


def test_memory_does_not_grow_with_the_tape(lattice):
    U, psi = noise(lattice, MATRIX, 1), noise(lattice, VECTOR, 2)
    with lattice.device.record() as program:
        fields = [psi, *(psi.like() for _ in range(12))]
        for old, new in pairwise(fields):
            transport(new, U, old, 0, None)
        totals = squared(fields[-1])
    backward = qs.gradient(program, totals, {U: U.like()})
    used = {field for recorded in backward.launches for field in recorded.launch.buffers if field.element == VECTOR}
    assert len(used - set(fields)) == 2


def test_what_cannot_be_differentiated_is_refused(lattice):
    @qs.Kernel
    def looked_up(x, a, index, total):
        total.accumulate(inner(a[index[x]], a[x]).real)

    a, total = noise(lattice, VECTOR, 1), qs.Scalars(lattice.device)
    for launch, message in (
        (lambda: looked_up(a, lattice.natural_index, total), "computes which site"),
        (lambda: (blas.clear(a), square(a, total)), "overwrites a field"),
        (lambda: (lattice.device.submit(lambda: None), square(a, total)), "with_rule"),
        (lambda: squared(a), "does not write"),
    ):
        with lattice.device.record() as program:
            launch()
        with pytest.raises(qs.QuarkstreamError, match=message):
            qs.gradient(program, total, {a: a.like()})

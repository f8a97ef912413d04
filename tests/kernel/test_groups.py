"""Columns that read each other's values, and sums over groups of columns."""

import numpy as np
import oracle
import pytest
from cuda_on_host import CudaOnHost

import quarkstream as qs
from quarkstream.kernel.algebra import across, norm2
from quarkstream.kernel.interpreter import interpret

DIMS = (2, 2, 2, 6)  # its last block of threads is not full


@qs.Kernel
def mix_twice(x, out, v, table, total):
    row = table[x, x.column % table.columns] if x.columns > table.columns else table[x]
    once = across(v[x.step(3)] - v[x], table.columns) @ row
    out[x] = result = across(once, table.columns) @ row + across(out[x], table.columns)[..., 1] + once
    total.accumulate(norm2(result))


def arguments(device, precision, size, groups):
    lattice, shape = qs.Lattice(DIMS, device), (groups, size, *DIMS[::-1], 4, 3)
    out, v, matrix = oracle.normal(shape, 1), oracle.normal(shape, 2), oracle.normal((size, size)).real / size
    fields = [qs.Spinor.from_numpy(a.reshape(-1, *shape[2:]), lattice=lattice).copy(precision) for a in (out, v)]
    once = np.einsum("st,gt...->gs...", matrix, np.roll(v, -1, 2) - v)
    expected = np.einsum("st,gt...->gs...", matrix, once) + out[:, 1:2] + once
    total = qs.Scalars(lattice.device, size * groups, group=size)
    return (*fields, qs.Table(lattice.device, matrix, precision), total), expected


@pytest.mark.parametrize("where", ["cpu", "printed", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision, size, groups", [(qs.F16, 12, 1), (qs.F32, 4, 3), (qs.F64, 6, 1)])
def test_columns_read_each_others_values(where, precision, size, groups):
    given, expected = arguments(CudaOnHost() if where == "printed" else where, precision, size, groups)
    mix_twice(*given)
    tol = 4 * np.finfo(precision.dtype).eps
    assert oracle.error(given[0].copy(qs.F64).to_numpy().reshape(expected.shape), expected) < tol
    assert oracle.error(given[-1].get(), (abs(expected) ** 2).reshape(groups, -1).sum(1).repeat(size)) < tol


def test_the_interpreter_does_so_too():
    given, expected = arguments("cpu", qs.F64, 4, 2)
    trace, buffers, numbers = mix_twice.trace(*given)
    sites = given[0].sites
    interpret(trace, np.arange(sites.count), sites.neighbours, [(b.data, b.first_address) for b in buffers], numbers)
    assert oracle.error(given[0].to_numpy().reshape(expected.shape), expected) < 1e-15


def test_a_group_must_divide_the_columns():
    (out, v, _, total), _ = arguments("cpu", qs.F64, 6, 1)
    with pytest.raises(qs.KernelError, match="divides the columns"):
        mix_twice(out, v, qs.Table(out.device, np.eye(4), qs.F64), total)

"""The CUDA that we print, run on the host. test_back_ends.py runs each kind of operation this way too."""

import numpy as np
import oracle
import pytest
from cuda_on_host import CudaOnHost
from oracle import error

import quarkstream as qs
from quarkstream.devices.cuda import printer
from quarkstream.kernel.algebra import dagger, norm2, where
from quarkstream.lattice import blas

DIMS = (4, 2, 2, 6)


@pytest.fixture(scope="module")
def card():
    return CudaOnHost()


@qs.Kernel
def stencil(x, out, U, psi, total):
    ahead, behind = psi[x.step(3)][0] @ U[x][3].T, psi[x.step(0, -1)][1] @ dagger(U[x.step(0, -1)][0]).T
    out[x] = [ahead - behind, -ahead, where(x.column == 1, behind, 0.5j), psi[x][2] - psi[x][3]]
    total.accumulate(norm2(out[x]))


@pytest.mark.parametrize(
    ("precision", "columns", "tolerance", "loopback"), [(qs.F64, 3, 1e-15, False), (qs.F16, 4, 1e-3, True)]
)
def test_a_stencil_with_a_sum_and_its_halos(card, precision, columns, tolerance, loopback):
    links, psi = oracle.links(DIMS), oracle.spinor(DIMS, columns=columns)
    with qs.divided(loopback=loopback):
        U, field = qs.GaugeField.from_numpy(links, card), qs.Spinor.from_numpy(psi, card).copy(precision)
        out, total = field.like(), qs.Scalars(card, columns)
        stencil(out, U.copy(precision), field, total)
        result = out.copy(qs.F64).to_numpy()
    ahead = oracle.colour(links[3], np.roll(psi, -1, 1))[..., 0, :]
    behind = np.roll(oracle.colour(oracle.dagger(links[0]), psi), 1, 4)[..., 1, :]
    chosen = np.array([behind[c] if c == 1 else 0 * behind[c] + 0.5j for c in range(columns)])
    expected = np.stack([ahead - behind, -ahead, chosen, psi[..., 2, :] - psi[..., 3, :]], -2)
    assert error(result, expected) < tolerance
    assert error(total.get(), (abs(expected) ** 2).reshape(columns, -1).sum(1)) < tolerance


def test_the_dirac_operator(card):
    links, psi = oracle.links(DIMS), oracle.spinor(DIMS, columns=2)
    D = qs.WilsonClover(qs.GaugeField.from_numpy(links, card), mass=0.1)
    assert error((D @ qs.Spinor.from_numpy(psi, card)).to_numpy(), oracle.dirac(links, psi, 0.1)) < 1e-14


def test_it_is_the_printed_text_that_runs(monkeypatch):
    monkeypatch.setitem(printer._OPERATORS, "sub", "+")
    a = qs.Field.from_numpy(np.full((*DIMS, 2), [5.0, 3.0]), CudaOnHost())
    qs.Kernel(lambda x, a: a.__setitem__(x, a[x][0] - a[x][1]))(a)
    assert np.all(a.to_numpy() == 8)


def test_a_sum_over_more_blocks_than_one_block_has_threads(card):
    values, total = np.arange(520.0 * 256), qs.Scalars(card)
    blas.norm2_into(qs.Buffer.wrap(qs.Sites(card, len(values)), qs.Element((), False), values), total)
    assert total.get()[0] == values @ values

"""PyQCU's 22 functions. Each writes its first argument in place, and returns when that is ready.

M = A - kappa H, with csw = 1 and periodic boundaries. p is the context's parity, which is that of the output.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from quarkstream.gauge import random_gauge
from quarkstream.kernel.ir import F32, F64
from quarkstream.kernel.storage import SPINOR
from quarkstream.lattice import EVEN, ODD, Field
from quarkstream.pyqcu import coarse, kernels, solving
from quarkstream.pyqcu.arguments import Argument
from quarkstream.pyqcu.foreign import FERMION, GAUGE, HALF_FERMION, SITE_MATRIX, SLICE_LINKS, SLICE_VECTOR, Form, view
from quarkstream.pyqcu.handles import close_context, find_context, open_context
from quarkstream.solvers.report import SolveReport


def applyInitQcu(set_ptrs: Tensor, params: Tensor, argv: Tensor) -> None:
    """Make a context at `_SET_INDEX_`. It can serve any function, any number of times."""
    open_context(set_ptrs, params, argv)


def applyEndQcu(set_ptrs: Tensor, params: Tensor) -> None:
    close_context(set_ptrs, params)


def _fields(out: Tensor, psi: Tensor, U: Tensor, form: Form, blocks: Sequence[Tensor] = ()) -> list[list[Argument]]:
    """The usual output and inputs."""
    names = ("clover_ee", "clover_oo", "clover_ee_inv", "clover_oo_inv") if len(blocks) > 1 else ("clover",)
    matrices = [(name, tensor, SITE_MATRIX) for name, tensor in zip(names, blocks)]
    return [[("fermion_out", out, form)], [("fermion_in", psi, form), ("gauge", U, GAUGE), *matrices]]


def _hop(out: Tensor, psi: Tensor, U: Tensor, matrices: Sequence[Tensor], set_ptrs: Tensor, params: Tensor) -> None:
    context = find_context(set_ptrs, params)
    with context.call(*_fields(out, psi, U, HALF_FERMION, matrices)) as (device, psi, U, *matrices):

        def launch() -> None:
            lattice, p = context.lattice(device), context.parity
            result, source = view(lattice, HALF_FERMION, out, p), view(lattice, HALF_FERMION, psi, 1 - p)
            then = [view(lattice, SITE_MATRIX, matrix, p) for matrix in matrices]
            kernels.hop_then(result, view(lattice, GAUGE, U), source, bool(context.dagger), *then)

        context.launch(device, (out, psi, U, *matrices), "hop", launch)


def applyWilsonDslashQcu(out: Tensor, psi: Tensor, U: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """H psi, or H† psi with `_DAGGER_`."""
    _hop(out, psi, U, (), set_ptrs, params)


def applyDslashQcu(out: Tensor, psi: Tensor, U: Tensor, C: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """C H psi, for any site matrix C."""
    _hop(out, psi, U, (C,), set_ptrs, params)


def applyCloverDslashQcu(out: Tensor, psi: Tensor, U: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """A_pp⁻¹ H psi. This builds A every time; `applyDslashQcu` takes one that is built already."""
    context = find_context(set_ptrs, params)
    with context.call(*_fields(out, psi, U, HALF_FERMION)) as (device, psi, U):
        lattice, p = context.lattice(device), context.parity
        inverse = solving.clover_operator(context, lattice, U).site_term.scaled_inverse(0.5 / context.kappa)
        result, source = view(lattice, HALF_FERMION, out, p), view(lattice, HALF_FERMION, psi, 1 - p)
        kernels.hop_then(result, view(lattice, GAUGE, U), source, bool(context.dagger), inverse)


testWilsonDslashQcu, testCloverDslashQcu = applyWilsonDslashQcu, applyCloverDslashQcu


def _clover(outputs: Sequence[Tensor], U: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    context = find_context(set_ptrs, params)
    named = [(name, tensor, SITE_MATRIX) for name, tensor in zip(("clover", "clover_inv"), outputs)]
    with context.call(named, [("gauge", U, GAUGE)]) as (device, U):
        lattice, kappa = context.lattice(device), context.kappa
        D = solving.clover_operator(context, lattice, U)
        A, *inverses = (view(lattice, SITE_MATRIX, tensor, context.parity) for tensor in outputs)
        kernels.export_site_matrix(A, D.site_term, 2 * kappa)
        for inverse in inverses:
            kernels.export_site_matrix(inverse, D.site_inverse(F64), 1 / kappa)


def applyCloverQcu(A: Tensor, U: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """A_pp."""
    _clover((A,), U, set_ptrs, params)


def applyCloversQcu(A: Tensor, A_inv: Tensor, U: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """A_pp and its inverse."""
    _clover((A, A_inv), U, set_ptrs, params)


def _schur(
    out: Tensor, psi: Tensor, U: Tensor, blocks: Sequence[Tensor], normal: bool, set_ptrs: Tensor, params: Tensor
) -> None:
    context = find_context(set_ptrs, params)
    with context.call(*_fields(out, psi, U, HALF_FERMION, blocks)) as (device, psi, U, *blocks):

        def launch() -> None:
            lattice, precision = context.lattice(device), F32 if context.dtype == torch.complex64 else F64

            def scratch(parity: int) -> Field:
                sites = lattice.parity[parity]
                return context.keep(sites, lambda: Field.empty(sites, SPINOR, precision))  # type: ignore[no-any-return]

            links, even = view(lattice, GAUGE, U), scratch(EVEN)
            A_oo, A_ee_inv = (view(lattice, SITE_MATRIX, blocks[i], i % 2) if blocks else None for i in (1, 2))
            chain = [view(lattice, HALF_FERMION, psi, ODD), *([scratch(ODD)] if normal else [])]
            for adjoint, source, result in zip(
                (False, True), chain, [*chain[1:], view(lattice, HALF_FERMION, out, ODD)]
            ):
                kernels.hop_then(even, links, source, adjoint, A_ee_inv)
                kernels.subtract_hop(result, links, even, adjoint, A_oo, source, context.kappa**2)

        context.launch(device, (out, psi, U, *blocks), ("schur", normal), launch)


def applyWilsonBistabCgDslashQcu(out: Tensor, psi: Tensor, U: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """S psi, with S = 1 - kappa² H_oe H_eo."""
    _schur(out, psi, U, (), False, set_ptrs, params)


def applyWilsonCgDslashQcu(out: Tensor, psi: Tensor, U: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """S† S psi."""
    _schur(out, psi, U, (), True, set_ptrs, params)


def applyCloverBistabCgDslashQcu(
    out: Tensor, psi: Tensor, U: Tensor, Aee: Tensor, Aoo: Tensor, Aee_inv: Tensor, Aoo_inv: Tensor,
    set_ptrs: Tensor, params: Tensor,
) -> None:  # fmt: skip
    """(A_oo - kappa² H_oe A_ee⁻¹ H_eo) psi."""
    _schur(out, psi, U, (Aee, Aoo, Aee_inv, Aoo_inv), False, set_ptrs, params)


def _solve(
    solver: str, x: Tensor, b: Tensor, U: Tensor, blocks: Sequence[Tensor], set_ptrs: Tensor, params: Tensor
) -> None:
    context = find_context(set_ptrs, params)
    with context.call(*_fields(x, b, U, FERMION, blocks)) as (device, b, U, *blocks):
        solving.solve(context, device, solver, x, b, U, blocks[:2])


def applyWilsonBistabCgQcu(x: Tensor, b: Tensor, U: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """Solve (1 - kappa H) x = b on both parities."""
    _solve("bicgstab", x, b, U, (), set_ptrs, params)


def applyWilsonCgQcu(x: Tensor, b: Tensor, U: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """The same by conjugate gradients."""
    _solve("cg", x, b, U, (), set_ptrs, params)


def applyCloverBistabCgQcu(
    x: Tensor, b: Tensor, U: Tensor, Aee: Tensor, Aoo: Tensor, Aee_inv: Tensor, Aoo_inv: Tensor,
    set_ptrs: Tensor, params: Tensor,
) -> None:  # fmt: skip
    """Solve M x = b with the clover blocks given. Their inverses are recomputed in double precision."""
    _solve("bicgstab", x, b, U, (Aee, Aoo, Aee_inv, Aoo_inv), set_ptrs, params)


def applyCloverMultigridQcu(
    x: Tensor, b: Tensor, U: Tensor, Aee: Tensor, Aoo: Tensor, Aee_inv: Tensor, Aoo_inv: Tensor,
    set_ptrs: Tensor, params: Tensor,
) -> None:  # fmt: skip
    """The same by quarkstream's own multigrid. The caller's coarse levels are not read."""
    _solve("multigrid", x, b, U, (Aee, Aoo, Aee_inv, Aoo_inv), set_ptrs, params)


def last_solve(set_ptrs: Tensor, params: Tensor) -> SolveReport | None:
    """What the context's latest solve ran, and how it went. PyQCU has no such function."""
    return find_context(set_ptrs, params).report


def applyLaplacianQcu(out: Tensor, psi: Tensor, U: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """Minus the covariant Laplacian on one time slice."""
    context = find_context(set_ptrs, params)
    inputs: list[Argument] = [("laplacian_in", psi, SLICE_VECTOR), ("gauge", U, SLICE_LINKS)]
    with context.call([("laplacian_out", out, SLICE_VECTOR)], inputs) as (device, psi, U):
        lattice = context.lattice(device, times=2)  # whose even sites cover space once
        views = (view(lattice, *pair) for pair in ((SLICE_VECTOR, out), (SLICE_LINKS, U), (SLICE_VECTOR, psi)))
        context.launch(
            device, (out, psi, U), "laplacian", lambda: kernels.minus_laplacian(*views, over=lattice.parity[EVEN])
        )


def applyGaussGaugeQcu(U: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """exp(i sigma sum_a c_a lambda_a) with Gaussian c_a. A seed gives the same field on any process grid."""
    context = find_context(set_ptrs, params)
    with context.call([("gauge", U, GAUGE)]) as (device,):
        lattice = context.lattice(device)
        kernels.scaled_copy(view(lattice, GAUGE, U), random_gauge(lattice, context.sigma, context.seed))


def _dense(out: Tensor, **inputs: Tensor) -> list[list[Argument]]:
    return [[("the output", out, None)], [(name, tensor, None) for name, tensor in inputs.items()]]


def _deliver(out: Tensor, result: Tensor) -> None:
    out.copy_(result.reshape(out.shape))
    if out.is_cuda:
        torch.cuda.current_stream(out.device).synchronize()


@torch.no_grad()
def applyMultigridRestrictQcu(out: Tensor, fine: Tensor, V: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """V† fine, block by block. The tensors' shapes give the blocks."""
    with find_context(set_ptrs, params).call(*_dense(out, fine_in=fine, null_vecs=V)) as (_, fine, V):
        _deliver(out, coarse.restrict(coarse.blocked_basis(V, fine, out), fine))


@torch.no_grad()
def applyMultigridProLongQcu(out: Tensor, psi: Tensor, V: Tensor, set_ptrs: Tensor, params: Tensor) -> None:
    """V psi, block by block."""
    with find_context(set_ptrs, params).call(*_dense(out, coarse_in=psi, null_vecs=V)) as (_, psi, V):
        _deliver(out, coarse.prolong(coarse.blocked_basis(V, out, psi), psi))


@torch.no_grad()
def applyMultigridCoarseDslashQcu(
    out: Tensor, psi: Tensor, nearest: Tensor, site: Tensor, set_ptrs: Tensor, params: Tensor
) -> None:
    """The 9-point coarse operator."""
    context = find_context(set_ptrs, params)
    with context.call(*_dense(out, fermion_in=psi, sitting=site, hopping=nearest)) as (_, *inputs):
        _deliver(out, coarse.stencil(context, out, *inputs))


@torch.no_grad()
def applyMultigridCoarseDslashWideQcu(
    out: Tensor, psi: Tensor, site: Tensor, nearest: Tensor, diagonal: Tensor, set_ptrs: Tensor, params: Tensor
) -> None:
    """The 33-point coarse operator."""
    context = find_context(set_ptrs, params)
    with context.call(*_dense(out, fermion_in=psi, sitting=site, hop_nn=nearest, hop_diag=diagonal)) as (_, *inputs):
        _deliver(out, coarse.stencil(context, out, *inputs))

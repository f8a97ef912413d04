import numpy as np
import oracle
import pytest
from cuda_on_host import CudaOnHost
from standin import rounded_roughly

import quarkstream as qs
from quarkstream.devices.blocks import BlockMatrices, Rows

SHAPES = [(8, 48, 48, 12), (1, 24, 768, 1), (1, 120, 24, 5), (3, 16, 8, 32), (1, 16, 3080, 2)]


@pytest.mark.parametrize(("terms", "rows", "width", "columns"), SHAPES)
@pytest.mark.parametrize("precision", [qs.F32, qs.F16])
def test_gathered_product(device, terms, rows, width, columns, precision):
    device = qs.get_device(device)
    matrices = oracle.normal((5, terms, width, rows), 1).astype(np.complex64)
    x, addend = (oracle.normal(shape, 2).astype(np.complex64) for shape in [(7, width, columns), (5, rows, columns)])
    index = np.random.default_rng(0).integers(7, size=(5, terms))
    given, out = Rows.zeros(device, 7 * width, columns, precision), Rows.zeros(device, 5 * rows, columns, precision)
    given.data[:] = device.asarray(x.view(np.float32).ravel())
    product = BlockMatrices(device, device.asarray(matrices).swapaxes(2, 3), device.asarray(index), conjugate=True)
    product.multiply(out, given, Rows.of(device, device.asarray(addend)))
    result = device.to_host(out.data).astype(np.float32).view(np.complex64).reshape(addend.shape)
    expected = addend + np.einsum("btkr,btkc->brc", matrices.conj(), x[index])
    assert oracle.error(result, expected) < 1e-3  # the matrices are rounded to 16 bits


@pytest.mark.parametrize(("shape", "precision"), [((8, 16, 24, 5), qs.F32), ((1, 24, 8, 1), qs.F16)])
def test_printed_product_on_the_host(shape, precision):
    test_gathered_product(CudaOnHost(), *shape, precision)


@pytest.mark.parametrize("card", [CudaOnHost, pytest.param(lambda: "cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("scale", [1e-3, 0.1, 10])
def test_rough_matrices_are_rounded_to_8_bits(card, scale):
    device = qs.get_device(card())
    matrices = scale * oracle.normal((5, 1, 48, 24), 1).astype(np.complex64)
    units = np.tile(np.eye(24, dtype=np.complex64), (5, 1))
    out = Rows.zeros(device, 5 * 48, 24)
    BlockMatrices(device, device.asarray(matrices), rough=True).multiply(out, Rows.of(device, device.asarray(units)))
    result = device.to_host(out.matrix(5, 1, 48))
    assert np.mean(result == rounded_roughly(matrices)) > 0.99  # the smallest entries are rounded twice
    parts, exact = result.view(np.float32), matrices.view(np.float32).clip(-15, 15)
    assert (abs(parts - exact) <= abs(exact) / 16 + 2**-14).all()


@pytest.mark.gpu
def test_product_without_tensor_cores(monkeypatch):
    from quarkstream.devices.cuda import blocks

    printer = blocks.print_product
    monkeypatch.setattr(blocks, "print_product", lambda *shape: "#define NO_TENSOR_CORES\n" + printer(*shape))
    test_gathered_product("cuda", *SHAPES[0], qs.F32)


@pytest.mark.parametrize("architecture", [75, 90])
def test_cuda_source_compiles(architecture):
    pytest.importorskip("cupy")
    from quarkstream.devices.cuda import blocks, nvrtc

    products = [blocks.print_product(blocks.plan_product(*shape), qs.F16, qs.F32, True) for shape in SHAPES[:3]]
    rough = [
        blocks.print_pack(False, True),
        blocks.print_product(blocks.plan_product(*SHAPES[0]), qs.F32, qs.F16, False, True),
    ]
    for source in [blocks.print_pack(False), *products, *rough]:
        assert nvrtc.compile_cubin(source, architecture).startswith(b"\x7fELF")

"""Block products and gathers, which multigrid is made of, on the simulated chips."""

import numpy as np
import oracle
import pytest

import quarkstream as qs
from quarkstream.dataflow import load_machine
from quarkstream.dataflow.machine import machine_from_table
from quarkstream.devices import Buffer, Kernel, Sites
from quarkstream.devices.blocks import BlockMatrices, Rows
from quarkstream.devices.simulated.device import SimulatedDevice
from quarkstream.kernel.ir import NO_SITE
from quarkstream.kernel.storage import REAL, Element

CHIPS = ["sunway", "maia200"]


def cramped(name, room):
    table = load_machine(name).table
    changes = {"chip": {"groups": 2, "rows": 1, "columns": 2}, "scratchpad": {"bytes": room}}
    table = {key: value | changes[key] if key in changes else value for key, value in table.items() if key != "direct"}
    return SimulatedDevice(machine_from_table(table, name))


@pytest.mark.parametrize("name", CHIPS)
@pytest.mark.parametrize(("terms", "rows", "width", "columns"), [(8, 48, 48, 12), (1, 20, 776, 1), (3, 120, 8, 5)])
@pytest.mark.parametrize(("precision", "has_addend"), [(qs.F32, True), (qs.F16, False)])
def test_block_products_in_many_pieces(name, terms, rows, width, columns, precision, has_addend):
    device, index = cramped(name, 12000), np.random.default_rng(0).integers(7, size=(5, terms))
    shapes = [(5, terms, width, rows), (7, width, columns), (5, rows, columns)]
    matrices, x, addend = (oracle.normal(shape, seed).astype(np.complex64) for seed, shape in enumerate(shapes))
    given, out = Rows.zeros(device, 7 * width, columns, precision), Rows.zeros(device, 5 * rows, columns, precision)
    given.data[:] = x.view(np.float32).ravel()
    product = BlockMatrices(device, matrices.swapaxes(2, 3), index, conjugate=True)
    product.multiply(out, given, Rows.of(device, addend) if has_addend else None)
    expected = has_addend * addend + np.einsum("btkr,btkc->brc", matrices.conj(), x[index])
    result = out.data.astype(np.float32).view(np.complex64).reshape(addend.shape)
    assert oracle.error(result, expected) < (1e-6 if precision is qs.F32 else 1e-3)


@pytest.mark.parametrize("name", CHIPS)
def test_a_large_product_of_one_column_keeps_the_memory_busy(name):
    device = SimulatedDevice(load_machine(name))
    matrices = np.ones((384, 8, 48, 48), np.complex64)
    product = BlockMatrices(device, matrices, np.arange(384).repeat(8))
    device.report(reset=True)
    product.multiply(Rows.zeros(device, 384 * 48, 1), Rows.zeros(device, 384 * 48, 1))
    least = device.chip.streaming_cycles(matrices.nbytes, 0, device.chip.cores.groups) / device.chip.hertz
    assert least < device.report()["seconds"] < 1.4 * least


@Kernel
def permute(x, table, source, target):
    origin, goal = table[x]
    target[goal] = source[origin] + 1


@pytest.mark.parametrize("name", CHIPS)
def test_transfers_follow_a_table_that_changes(name):
    device, rng = cramped(name, 4096), np.random.default_rng(0)
    sites, table = Sites(device, 300), np.zeros((300, 2), np.uint32)
    source, target = rng.normal(size=(2, 300, 5)).astype(np.float32)
    fields = [Buffer.wrap(sites, Element((5,), False), array) for array in (source, target)]
    with device.record() as program:
        permute(Buffer.wrap(sites, REAL._replace(shape=(2,)), table), *fields)
    for _ in range(2):
        table[:] = np.transpose([rng.integers(300, size=300), rng.permutation(300)])
        table[::7, 0] = table[::11, 1] = NO_SITE
        expected, (origin, goal) = target.copy(), table[table[:, 1] != NO_SITE].T
        expected[goal] = np.where((origin != NO_SITE)[:, None], source[origin % 300], 0) + 1
        program()
        assert np.array_equal(target, expected)
    assert {kernel["where"] for kernel in device.report()["kernels"]} == {"cores"}


@pytest.mark.parametrize("name", ["sunway", pytest.param("maia200", marks=pytest.mark.slow)])
def test_multigrid_gives_the_cpus_solution_in_as_few_iterations(name):
    def solve(device):
        D = qs.WilsonClover(qs.random_gauge(qs.Lattice((4, 4, 4, 8), device), 0.2, seed=1), mass=0.1, csw=1.2)
        solution = D.solve(qs.point_source(D.lattice, spin=2, colour=1), 1e-12, solver="multigrid")
        return solution.to_numpy(), D.last_solve.iterations

    device = cramped(name, 2**18)
    (found, iterations), (expected, cpu_iterations) = solve(device), solve("cpu")
    np.testing.assert_allclose(found, expected, atol=1e-11)
    assert iterations <= cpu_iterations + 1
    on_cores = " ".join(kernel["kernel"] for kernel in device.report()["kernels"] if kernel["where"] == "cores")
    assert all(kernel in on_cores for kernel in ("block product", "to_blocks", "from_blocks"))

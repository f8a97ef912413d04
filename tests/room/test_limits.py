"""Every parameter of a machine file is starved in turn. The bounds here use only the file and a workload's totals."""

from functools import cache
from typing import NamedTuple

import pytest

from quarkstream.dataflow import load_machine
from quarkstream.devices.simulated.device import SimulatedDevice
from quarkstream.kernel.ir import F32
from quarkstream.room.cost import costs_of
from quarkstream.room.design.changes import changed, speeds
from quarkstream.room.gemm.formats import Format, Product
from quarkstream.room.gemm.search import search
from quarkstream.room.gemm.timing import gemm, simulate
from quarkstream.room.lattice.hop import hop_arguments, predict_hop
from quarkstream.room.lattice.scaling import scaling
from quarkstream.room.llm import serving
from quarkstream.room.models.model import QWEN25_7B, dense
from quarkstream.room.training.plan import Layout
from quarkstream.room.training.search import training_job
from quarkstream.room.training.step import time_step

MACHINES = {name: load_machine(name) for name in ("maia200", "sunway", "h200")}
MODEL, SITES = dense("small", 2, 1024, 4096, 8, 8, 4096), 16**4 // 2 // 8
WEIGHTS = (2 * (4 + 12) + 4) * 2**20 // 8  # on each of 8 chips


class Work(NamedTuple):
    """The least that one chip must do."""

    read: float
    written: float
    products: float = 0  # flops in 16 bits
    vector: float = 0  # flops in FP32
    sent: float = 0


WORKS = {
    "gemm": Work(4 * 2**20, 2 * 2**20, 2 * 2**30),
    "decode": Work(2 * WEIGHTS + 8 * 2 * 2048 * 512, 8 * 2048, 16 * WEIGHTS, 8 * 2 * 2048, 4 * 8 * 2048),
    "prefill": Work(2 * WEIGHTS, 512 * 2048, 2 * 512 * 2**22, 512**2, 4 * 512 * 2048),
    "training": Work(16 * WEIGHTS, 12 * WEIGHTS, 6 * 512 * WEIGHTS, 512**2, 8 * 512 * 1024),
    "hop": Work(SITES * 12 * 96, SITES * 12 * 96, 0, SITES * 12 * 1320, 2 * 512 * 12 * 48),
}
# No workload here has such accesses or types, loses a packet, or runs on the host or above the first switch.
UNUSED = (
    "direct.", "host.", "fp64", "fp8", "fp6", "fp4", "int8", "merge_", "timeout", "variants", "quantise", "expanded",
    "depth_cycles", "experts", "hidden_cycles", "sorting", "token_passes", "sync_cycles", "adding",
)  # fmt: skip
# Other tiles avoid these; small products need no SRAM of the group; these types have another unit, or are not used.
AVOIDED = {
    "maia200": ("shared.", "scratchpad.bytes", "flops_per_cycle.fp16", "flops_per_cycle.bf16"),
    "sunway": ("backbone.latency",),
    "h200": ("teraflops.fp16",),
}


def times(machine):
    costs, on = costs_of(machine), serving.deploy(machine, MODEL, 8, 8)
    return {
        "gemm": costs.product(Product(1024, 1024, 1024, Format.named(costs.usual_type))).seconds,
        "decode": serving.decode(on, 8, 2048).seconds,
        "prefill": serving.prefill(on, 512).seconds,
        "training": time_step(training_job(machine, MODEL, 8, 1, 512), Layout(8, 1, 1, 1, 1, "none", "none")).seconds,
        "hop": scaling(machine, (16,) * 4, [8], "hop").points[0].seconds,
    }


@cache
def healthy(name):
    return times(MACHINES[name])


def bounds(machine, work):
    given = {name: value for name, value, _ in machine.parameters()}
    moved, sixteen = work.read + work.written, "bf16" if "bf16" in machine.roofline.teraflops else "fp16"
    links = given["network.tier_links"][0] * given["network.tier_link_gigabytes_per_second"][0]
    links += 20 * given.get("network.cable_link_gigabytes_per_second", 0)
    yield from (moved / machine.bandwidth, work.products / machine.peak(sixteen), work.vector / machine.peak("fp32"))
    if work.sent:
        yield work.sent / links / 1e9
    if not (chip := machine.parts):
        yield moved / machine.bandwidth / given["sustained.share_of_bandwidth"]
        yield work.products / machine.peak(sixteen) / given["sustained.share_of_peak"]
        yield given["sustained.kernel_cycles"] / given["roofline.clock_ghz"] / 1e9
        return
    memory, cores = chip.memory, chip.core_count
    yield (work.read / memory.read_efficiency + work.written / memory.write_efficiency) / machine.bandwidth
    yield work.vector / machine.peak("fp32") / chip.vector.kernel_efficiency
    yield work.products / machine.peak(sixteen) / chip.vector.matmul_efficiency
    yield moved / memory.line_bytes * chip.dma.line_cycles / (cores / chip.cores.router_side**2) / chip.hertz
    yield work.read / cores / chip.scratchpad.bytes_per_cycle / chip.hertz
    waits = chip.cores.launch_cycles, chip.dma.get_latency, chip.dma.put_latency, chip.cores.semaphore_cycles
    yield sum(waits) / chip.hertz
    if chip.cluster_network:
        yield work.read / chip.cores.groups / chip.cluster_network.gigabytes_per_second / 1e9
    if not memory.per_group:
        yield moved / chip.backbone.gigabytes_per_second / 1e9 + chip.backbone.latency / chip.hertz


def starved(name, parameter, factor):
    return changed(
        MACHINES[name], {parameter.name: parameter.slowed(1.9 if parameter.name == "scratchpad.bytes" else factor)}
    )


def cases(names, unless):
    chosen = [(name, each) for name in names for each in speeds(MACHINES[name])]
    return [pytest.param(n, p, id=f"{n}-{p.name}") for n, p in chosen if not any(word in p.name for word in unless)]


@pytest.mark.parametrize(("name", "parameter"), cases(MACHINES, UNUSED))
def test_starving_a_parameter_slows_each_workload_to_its_bound(name, parameter):
    machine = starved(name, parameter, 100)
    before, after = healthy(name), times(machine)
    for workload, seconds in after.items():
        assert seconds >= max(before[workload] * 0.999, *bounds(machine, WORKS[workload])), workload
    assert after != before or any(word in parameter.name for word in AVOIDED[name])


@pytest.mark.parametrize(
    ("name", "parameter"), cases(["maia200", "sunway"], (*UNUSED, ".tier", "network.cable", "_microseconds", "_bytes"))
)
def test_a_starved_product_is_estimated_as_it_is_simulated(name, parameter):
    machine = starved(name, parameter, 30)
    product = Product(256, 1024, 512, Format.named(costs_of(machine).usual_type))
    ((cycles, tiling),) = search(machine.chip, product)
    launch = machine.chip.cores.launch_cycles
    assert launch + cycles == pytest.approx(launch + simulate(machine, product.format, tiling).cycles, rel=0.25)


QUICK = ("maia200-dma.line_cycles", "maia200-cluster_network.gigabytes_per_second", "sunway-dma.line_cycles")
ON_CHIP = cases(["maia200", "sunway"], (*UNUSED, ".tier", "network.cable", "_microseconds", "_bytes"))


@pytest.mark.parametrize(
    ("name", "parameter"),
    [case if case.id in QUICK else pytest.param(*case.values, id=case.id, marks=pytest.mark.slow) for case in ON_CHIP],
)
def test_a_starved_hop_is_estimated_as_it_is_simulated(name, parameter):
    machine, dims = starved(name, parameter, 30), (16, 16, 16, 16) if name == "maia200" else (8, 8, 16, 16)
    device = SimulatedDevice(machine)
    cycles = machine.chip.cores.launch_cycles + predict_hop(device, hop_arguments(device, dims, F32, 12))[0].cycles
    (point,) = scaling(machine, dims, [1], "hop").points
    assert point.seconds * machine.chip.hertz == pytest.approx(cycles, rel=0.4)


def test_a_decode_step_waits_for_a_slow_cluster_network():
    machine = changed("maia200", {"cluster_network.gigabytes_per_second": 256})
    step = serving.decode(serving.deploy(machine, QWEN25_7B), 16, 16384)
    assert step.seconds > (14.14e9 + 16 * 939.52e6) / (4 * 256e9) and step.bound == "cluster network"


def test_cluster_sram_spares_main_memory():
    tiny, usual = (gemm(changed("maia200", {"shared.bytes": n}), 4096, 16384, 4096, "fp4") for n in (4096, 35 * 2**20))
    assert usual.tiling.kept and usual.run.bytes < 0.8 * tiny.run.bytes and usual.seconds < 0.97 * tiny.seconds

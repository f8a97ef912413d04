"""Published figures beside our predictions. Each prediction comes from the same calls as `quarkstream simulate`."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.network.collectives import collective, speed_of_light
from quarkstream.dataflow.network.section import network_of
from quarkstream.dataflow.probes import dma
from quarkstream.room.gemm.timing import gemm
from quarkstream.room.llm import serving
from quarkstream.room.models.model import QWEN25_7B

PREDICTION, FIT, ARITHMETIC = "prediction", "fit", "arithmetic"
_QWEN_CONTEXT = 16384


class Row(NamedTuple):
    """A prediction's figure was not used to set any parameter. A fit's was, and its note names the parameter."""

    kind: str
    figure: str
    published: float
    predicted: float
    note: str = ""

    @property
    def error(self) -> float:
        return self.predicted / self.published - 1


def _maia_gemm(maia: Machine) -> Iterator[Row]:
    """The sizes behind the figures are not published, and each is the best of a sweep. So is ours."""
    for dtype, compute, memory in (("bf16", 99.69, 51.4), ("fp8", 96, 56)):
        figure = f"Maia {dtype.upper()} GEMM, {{}}-bound, % of {{}}"
        share = max(gemm(maia, size, size, size, dtype).share_of_peak for size in (8192, 16384, 18432))
        yield Row(
            PREDICTION, figure.format("compute", "peak"), compute, 100 * share, "best of cubes of 8,192 to 18,432"
        )
        shapes = (1, 16384), (32, 8192), (32, 16384), (256, 16384)
        share = max(gemm(maia, rows, size, size, dtype).share_of_bandwidth for rows, size in shapes)
        note = "`memory.read_efficiency` and `open_cycles`; best of four shapes with 1 to 256 rows"
        yield Row(FIT, figure.format("memory", "HBM"), memory, 100 * share, note)
    share = gemm(maia, 30720, 30720, 30720, "bf16").share_of_peak
    note = "published as a lower bound; a cube of 30,720"
    yield Row(PREDICTION, "Maia BF16 GEMM of 58 Tflop, % of peak", 90, 100 * share, note)


def _maia_network(maia: Machine) -> Iterator[Row]:
    network = network_of(maia)

    def share(size: int, algorithm: str = "auto") -> float:
        seconds = collective(network, "allgather", 8, size, algorithm).seconds
        return 100 * speed_of_light(network, "allgather", 8, size) / seconds

    figure = "Maia Allgather on 8 chips, {}-bound, % of speed of light"
    yield Row(FIT, figure.format("latency"), 78, share(2**13), "`network.launch_microseconds`; 8 KiB")
    note = (
        "4 GiB; it needs our own algorithm, which sends part of a tray's traffic through the switch, and packet "
        f"headers that we assumed with the figure in view. The direct exchange gives {share(2**32, 'direct'):.0f}"
    )
    yield Row(FIT, figure.format("bandwidth"), 94, share(2**32), note)
    note = "`network.tier_microseconds`, for the address and then the data"
    yield Row(FIT, "Maia, a small switched message, µs", 4, 1e6 * network.least_latency(8), note)


def _maia_totals(maia: Machine) -> Iterator[Row]:
    network, tiles = network_of(maia), maia.chip.core_count
    chips, peak = network.max_chips, maia.peak("fp4") * network.max_chips / 1e18
    note = (
        f"with the {tiles} tiles of the benchmarked chip; the figure takes {62 / peak * tiles:.1f}, within a chip's 40"
    )
    yield Row(ARITHMETIC, "Maia BF16 peak, TF", 1180, maia.peak("bf16") / 1e12)
    yield Row(ARITHMETIC, "Maia FP8 peak, TF", 4719, maia.peak("fp8") / 1e12, "also printed as 4,785")
    yield Row(ARITHMETIC, "6,144 Maia chips, FP4 EF", 62, peak, note)
    yield Row(ARITHMETIC, "6,144 Maia chips, HBM PB/s", 43, chips * maia.bandwidth / 1e15)
    yield Row(ARITHMETIC, "6,144 Maia chips, network PB/s", 8.6, chips * network.chip_rate(chips) / 1e15)


def _qwen(maia: Machine) -> Iterator[Row]:
    on, published = serving.deploy(maia, QWEN25_7B), 2434
    weights, cache = QWEN25_7B.weight_bytes(), on.sequence_bytes(_QWEN_CONTEXT)
    yield Row(
        ARITHMETIC, "Qwen2.5-7B weights, GB", 14.14, weights / 1e9, "without the embedding table, which no step reads"
    )
    yield Row(ARITHMETIC, "Qwen2.5-7B KV cache at 16,384 tokens, MB", 939.52, cache / 1e6)

    def rate(batch: int) -> float:
        return batch / serving.decode(on, batch, _QWEN_CONTEXT).seconds

    batches = range(1, on.most_that_fit(_QWEN_CONTEXT) + 1)
    least = next(batch for batch in batches if batch * maia.bandwidth / (weights + batch * cache) >= published)
    batch = batches[bisect_left(batches, float(published), key=rate)]
    note = (
        f"no parameter, but the batch, which the source does not give: {batch} is the least that explains it. Batch 1 "
        f"gives {rate(1):.0f}. HBM's full rate would give {maia.bandwidth / (weights + cache):.0f} at batch 1, and "
        f"need a batch of {least}"
    )
    yield Row(FIT, "Qwen2.5-7B decode on Maia, token/s", published, rate(batch), note)


def _sunway(sunway: Machine) -> Iterator[Row]:
    chip, share = sunway.chip, gemm(sunway, 8192, 8192, 8192, "fp64").share_of_peak
    yield Row(PREDICTION, "Sunway FP64 GEMM end to end, % of peak", 90.14, 100 * share, "cube of 8,192")
    note = "`vector.matmul_efficiency`; published as a lower bound"
    yield Row(FIT, "Sunway's tuned GEMM kernel, % of peak", 94, 100 * chip.vector.matmul_efficiency, note)
    for name, operation, published, fitted in (("read", "get", 44.94, 47.8), ("write", "put", 41.35, 36.0)):
        rate = chip.group_size * 2**16 * chip.hertz / dma(sunway, operation, 2**16, chip.group_size).cycles / 1e9
        note = f"64 KiB on 64 CPEs; the source that we fitted has {fitted}"
        yield Row(PREDICTION, f"Sunway core group, DMA {name}, GB/s", published, rate, note)


def _sunway_totals(sunway: Machine, a100: Machine) -> Iterator[Row]:
    for dtype, ours, theirs in (("fp32", 13.8, 19.5), ("fp16", 55.3, 312)):
        figure, ratio = f"Sunway over A100, {dtype.upper()} peak", sunway.peak(dtype) / a100.peak(dtype)
        yield Row(ARITHMETIC, figure, round(ours / theirs, 4), ratio, f"{ours} and {theirs} TF")
    ratio = sunway.bandwidth / a100.bandwidth
    yield Row(ARITHMETIC, "Sunway over A100, memory bandwidth", 6 * 51.2 / 1500, ratio, "6 x 51.2 and 1,500 GB/s")
    chips = 73728
    peak, bandwidth = chips * sunway.peak("fp64") / 1e18, chips * sunway.bandwidth / 1e12
    note = f"does not add up: it takes {round(chips * 1.3 / peak, -3):,.0f} chips of the published 13.8 TF"
    yield Row(ARITHMETIC, "73,728 Sunway chips, FP64 EF", 1.3, peak, note)
    note = f"does not add up: it would be {4473.2e3 / chips:.0f} GB/s a chip, against the published 6 x 51.2"
    yield Row(ARITHMETIC, "73,728 Sunway chips, memory TB/s", 4473.2, bandwidth, note)


def published_rows() -> list[Row]:
    maia, sunway, a100 = map(load_machine, ("maia200", "sunway", "a100"))
    of_maia = *_maia_gemm(maia), *_maia_network(maia), *_maia_totals(maia), *_qwen(maia)
    return [*of_maia, *_sunway(sunway), *_sunway_totals(sunway, a100)]

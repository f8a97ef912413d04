"""Published figures beside our predictions. Each prediction comes from the same calls as `quarkstream simulate`."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.dataflow.network.collectives import collective, speed_of_light
from quarkstream.dataflow.network.section import network_of
from quarkstream.room.gemm.timing import gemm
from quarkstream.room.llm import serving
from quarkstream.room.models.model import QWEN25_7B


class Row(NamedTuple):
    figure: str
    published: float
    predicted: float
    fitted: str = ""  # the parameter that was chosen to meet this figure
    note: str = ""
    impossible: bool = False  # the note says why the figure cannot be right as it stands

    @property
    def error(self) -> float:
        return self.predicted / self.published - 1


def _maia_gemm(maia: Machine) -> Iterator[Row]:
    """The sizes behind both figures are not published, and each is the best of a sweep. So is ours."""
    square = max((gemm(maia, s, s, s, "bf16") for s in (8192, 16384, 18432)), key=lambda time: time.share_of_peak)
    skinny = [
        gemm(maia, rows, size, size, "bf16") for rows, size in ((1, 16384), (32, 8192), (32, 16384), (256, 16384))
    ]
    note = f"best of cubes of 8,192, 16,384 and 18,432: the one of {square.product.m:,}"
    yield Row("Maia BF16 GEMM, compute-bound, % of peak", 99.69, 100 * square.share_of_peak, note=note)
    share = 100 * max(time.share_of_bandwidth for time in skinny)
    note = "best of four shapes with 1 to 256 rows; another unpublished limit could be the cause"
    yield Row("Maia BF16 GEMM, memory-bound, % of HBM", 51.4, share, "on-chip network bandwidth", note)


def _maia_network(maia: Machine) -> Iterator[Row]:
    network = network_of(maia)

    def share(size: int, algorithm: str = "auto") -> float:
        seconds = collective(network, "allgather", 8, size, algorithm).seconds
        return 100 * speed_of_light(network, "allgather", 8, size) / seconds

    figure = "Maia Allgather on 8 chips, {}-bound, % of speed of light"
    yield Row(figure.format("latency"), 78, share(2**13), "time to launch a collective", "8 KiB")
    note = f"4 GiB, with assumed packet headers; the plain direct exchange gives {share(2**32, 'direct'):.0f}"
    yield Row(figure.format("bandwidth"), 94, share(2**32), note=note)

    chips = network.max_chips
    peak, tiles = chips * maia.peak("fp4") / 1e18, maia.chip.core_count
    note = f"at 2 GHz it takes {62 / peak * tiles:.1f} tiles a chip, and the benchmarked one has {tiles} of at most 40"
    yield Row("6,144 Maia chips, FP4 EF", 62, peak, note=note, impossible=True)
    yield Row("6,144 Maia chips, HBM PB/s", 43, chips * maia.bandwidth / 1e15)
    yield Row("6,144 Maia chips, network PB/s", 8.6, chips * network.chip_rate(chips) / 1e15)


def _qwen(maia: Machine) -> Iterator[Row]:
    on, context, published = serving.deploy(maia, QWEN25_7B), 16384, 2434
    weights, cache = QWEN25_7B.weights() * on.weights.bytes, QWEN25_7B.cache_size(context) * on.cache.bytes
    yield Row("Qwen2.5-7B weights, GB", 14.14, weights / 1e9, note="without the embedding table, which no step reads")
    yield Row("Qwen2.5-7B KV cache at 16,384 tokens, MB", 939.52, cache / 1e6)

    def rate(batch: int) -> float:
        return batch / serving.decode(on, batch, context).seconds

    batches = range(1, serving.most_that_fit(on, context) + 1)
    least = next(batch for batch in batches if batch * maia.bandwidth / (weights + batch * cache) >= published)
    note = (
        f"at batch 1 HBM allows {maia.bandwidth / (weights + cache):.0f}; "
        f"even at full HBM bandwidth it takes a batch of {least}"
    )
    yield Row("Qwen2.5-7B decode on Maia, token/s, at batch 1", published, rate(1), note=note, impossible=True)
    batch = batches[bisect_left(batches, float(published), key=rate)]
    note = "the batch is not published; this is the least that explains the figure, so the row tests nothing"
    yield Row(f"The same at batch {batch}", published, rate(batch), "the batch, and no parameter", note)


def _sunway(sunway: Machine, a100: Machine) -> Iterator[Row]:
    times = {dtype: gemm(sunway, 8192, 8192, 8192, dtype) for dtype in ("fp64", "fp32", "fp16")}
    note = "cube of 8,192; the inner kernel's 95% is fitted to another figure, a tuned kernel's 94%"
    yield Row("Sunway FP64 GEMM, % of peak", 90.14, 100 * times["fp64"].share_of_peak, note=note)
    for dtype, ours, theirs in (("fp32", 13.8, 19.5), ("fp16", 55.3, 312)):
        ratio = gemm(a100, 8192, 8192, 8192, dtype).seconds / times[dtype].seconds
        note = f"{ours} and {theirs} TF; our GEMM on Sunway gives {ratio:.3f} of the A100's roofline"
        yield Row(
            f"Sunway over A100, {dtype.upper()} peak",
            round(ours / theirs, 4),
            sunway.peak(dtype) / a100.peak(dtype),
            "",
            note,
        )
    ratio = sunway.bandwidth / a100.bandwidth
    yield Row("Sunway over A100, memory bandwidth", 6 * 51.2 / 1500, ratio, note="6 x 51.2 and 1,500 GB/s")
    chips = 73728
    peak, bandwidth = chips * sunway.peak("fp64") / 1e18, chips * sunway.bandwidth / 1e12
    note = f"it takes {round(chips * 1.3 / peak, -3):,.0f} chips of the published 13.8 TF"
    yield Row("73,728 Sunway chips, FP64 EF", 1.3, peak, note=note, impossible=True)
    note = f"it would be {4473.2e3 / chips:.0f} GB/s a chip, against the published 6 x 51.2"
    yield Row("73,728 Sunway chips, memory TB/s", 4473.2, bandwidth, note=note, impossible=True)


def published_rows() -> list[Row]:
    maia, sunway, a100 = map(load_machine, ("maia200", "sunway", "a100"))
    return [*_maia_gemm(maia), *_maia_network(maia), *_qwen(maia), *_sunway(sunway, a100)]

"""Published training runs beside our predictions, and one engineer's account of training on Sunway."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from quarkstream.dataflow.machine import Machine, load_machine
from quarkstream.room.design.changes import changed
from quarkstream.room.models.model import dense
from quarkstream.room.training.plan import Job, Layout
from quarkstream.room.training.search import fastest, training_job
from quarkstream.room.training.step import time_step


class Run(NamedTuple):
    name: str
    source: str
    published: float  # seconds of a step
    job: Job
    layout: Layout

    @property
    def predicted(self) -> float:
        return time_step(self.job, self.layout).seconds


def _megatron() -> Iterator[Run]:
    """Tables 3 and 5 of Korthikanti et al. Their attention is not fused, and nothing overlaps."""
    for name, (layers, hidden, heads), (stages, pieces), (batch, micro), times in (
        ("22B", (48, 6144, 64), (1, 1), (4, 4), (1.42, 1.10)),
        ("175B", (96, 12288, 96), (8, 3), (64, 1), (18.13, 13.75)),
        ("530B", (105, 20480, 128), (35, 3), (280, 1), (49.05, 37.83)),
        ("1T", (128, 25600, 160), (64, 1), (512, 1), (94.42, 71.49)),
    ):
        model = dense(name, layers, hidden, 4 * hidden, heads, heads, 51200, is_gpt=True)
        for recompute, seconds in zip(("all", "attention"), times):
            switches = {"overlap": False, "fused_attention": False, "splits_tokens": recompute == "attention"}
            job = training_job("a100-80gb", model, 8 * stages, batch, 2048, None, None, **switches)
            layout = Layout(8, 1, stages, micro, pieces, "none", recompute)
            yield Run(f"GPT {name}, recomputing {recompute}", "arXiv:2205.05198", seconds, job, layout)


def _llama() -> Iterator[Run]:
    """Table 4 of the Llama 3 paper gives Tflop/s, taken as 6 flops a weight and token and the whole square of scores.

    The interleaving is assumed: one layer a piece.
    """
    model = dense("405B", 126, 16384, 53248, 128, 8, 128256)
    flops = 2048 * 8192 * (6 * model.weights() + 12 * 126 * 16384 * 8192)
    for chips, teraflops in ((8192, 430), (16384, 400)):
        job, layout = training_job("h100", model, chips, 2048, 8192), Layout(8, 1, 16, 1, 8, "optimiser", "none")
        yield Run("Llama 3 405B", "arXiv:2407.21783", flops / chips / teraflops / 1e12, job, layout)


def _mpt() -> Iterator[Run]:
    """The rows of MosaicML's benchmarks with 2,048 tokens and the most H100s, for the four largest models."""
    for name, (layers, hidden), chips, (batch, micro), recompute, rate in (
        ("7B", (32, 4096), 8, (48, 6), "none", 85144),
        ("13B", (40, 5120), 64, (128, 2), "none", 307209),
        ("30B", (48, 7168), 32, (1344, 14), "all", 73860),
        ("70B", (80, 8192), 64, (2048, 8), "all", 66523),
    ):
        model = dense(name, layers, hidden, 4 * hidden, hidden // 128, hidden // 128, 50368, is_gpt=True)
        job, layout = training_job("h100", model, chips, batch, 2048), Layout(1, 1, 1, micro, 1, "all", recompute)
        yield Run(f"MPT {name}, all sharded", "mosaicml/llm-foundry", batch * 2048 / rate, job, layout)


def published_runs() -> list[Run]:
    return [*_megatron(), *_llama(), *_mpt()]


class Account(NamedTuple):
    case: str
    fp32_share: float  # of the peak
    fp16_share: float
    nodes: float  # that do the work of one A100


_MODEL = dense("GPT 6.7B", 32, 4096, 16384, 32, 32, 51200, is_gpt=True)
_NODES, _CARDS, _BATCH, _TOKENS = 1024, 64, 2048, 2048
_PLAIN = Layout(tensor=1, expert=1, pipeline=4, micro_batch=1, interleave=1, shard="none", recompute="all")
_REPORTED = 0.08, 0.028
_PRODUCTS, _OTHERS, _READS = "vector.matmul_efficiency", "vector.kernel_efficiency", "memory.read_efficiency"


def _shares(machine: Machine, variant: str | None = None, plain: bool = True, batch: int = _BATCH) -> list[float]:
    jobs = (
        training_job(machine, _MODEL, _NODES, batch, _TOKENS, d, variant, overlap=not plain) for d in ("fp32", "fp16")
    )
    return [job.share_of_peak((time_step(job, _PLAIN) if plain else fastest(job)).seconds) for job in jobs]


def sunway_account() -> list[Account]:
    """Good and plain training on both networks. Then causes, each set to give the account's 8%, or both its figures."""
    from scipy.optimize import fsolve

    sunway, cards = load_machine("sunway"), training_job("a100", _MODEL, _CARDS, _BATCH, _TOKENS)
    a100 = cards.flops() / fastest(cards).seconds / _CARDS

    def account(case: str, shares: list[float]) -> Account:
        return Account(case, shares[0], shares[1], a100 / (shares[1] * sunway.peak("fp16")))

    def cause(text: str, guesses: dict[str, float]) -> Account:
        def shares(logarithms: np.ndarray) -> list[float]:
            return _shares(changed(sunway, dict(zip(guesses, np.exp(logarithms).tolist()))))

        start = np.log([*guesses.values()])
        found = fsolve(lambda x: np.log(np.divide(shares(x), _REPORTED))[: len(x)], start, epsfcn=1e-4, xtol=1e-3)
        return account(text.format(*np.exp(found)), shares(found))

    return [
        account("Best layout, on its own network", _shares(sunway, plain=False)),
        account("Best layout, on Ethernet", _shares(sunway, "ethernet", plain=False)),
        account("Plain layout, on its own network", _shares(sunway)),
        account("Plain layout, on Ethernet", _shares(sunway, "ethernet")),
        account("The same with one sequence for each replica", _shares(sunway, "ethernet", batch=_NODES // 4)),
        cause("Fitted to 8%: products reach {:.0%} of the CPEs' rate", {_PRODUCTS: 0.15}),
        cause("Fitted to 8%: DMA reads reach {:.1%} of the bandwidth", {_READS: 0.025}),
        cause("Fitted to 8%: other kernels reach {:.3%} of the CPEs' rate", {_OTHERS: 3e-4}),
        cause("Fitted to both: products reach {:.0%}, and other kernels {:.3%}", {_PRODUCTS: 0.4, _OTHERS: 3.5e-4}),
    ]

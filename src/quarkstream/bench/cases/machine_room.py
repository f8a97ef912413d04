"""How long the machine room's predictions take, on the host."""

import time
from collections.abc import Callable, Iterator

from quarkstream.bench.case import Bench, case
from quarkstream.bench.result import Result
from quarkstream.dataflow.network.collectives import collective
from quarkstream.dataflow.network.execution import run_packets
from quarkstream.dataflow.network.packets import Conditions
from quarkstream.dataflow.network.section import network_of
from quarkstream.room.gemm.timing import gemm
from quarkstream.room.lattice.scaling import scaling
from quarkstream.room.llm import serving
from quarkstream.room.llm.batching import Targets
from quarkstream.room.llm.search import plan
from quarkstream.room.llm.traffic import Traffic
from quarkstream.room.models.model import QWEN25_7B
from quarkstream.room.training.search import fastest, training_job


@case
def machine_room(bench: Bench) -> Iterator[Result]:
    """Each query runs once, since a second would find its answer cached."""
    maia = network_of("maia200")
    queries: dict[str, Callable[[], object]] = {
        "all-to-all on 6,144 Maia chips": lambda: collective(maia, "alltoall", 6144, 2**30),
        "MoE dispatch on 6,144 Maia chips": lambda: collective(maia, "alltoall", 6144, 1024 * 7168, item=7168),
        "GEMM of 8,192 on Sunway": lambda: gemm("sunway", 8192, 8192, 8192, "fp64"),
        "largest batch of Qwen2.5-7B": lambda: serving.largest_batch(serving.deploy("maia200", QWEN25_7B), 2048, 0.03),
        "layouts that serve Qwen2.5-7B on up to 64 Maia chips": lambda: plan(
            "maia200", QWEN25_7B, Traffic(1000, "lognormal:1000,0.8", "50..500"), Targets(0.5, 0.03)
        ),
        "layouts that train Qwen2.5-7B on 1,024 Sunway nodes": lambda: fastest(
            training_job("sunway", QWEN25_7B, 1024, 2048, 4096)
        ),
        "BiCGStab on up to 6,144 Maia chips": lambda: scaling("maia200", (64, 64, 64, 128)),
        "packets of a 4 MiB Allgather": lambda: run_packets(
            maia, "allgather", collective(maia, "allgather", 8, 2**22), 8, 2**22, Conditions()
        ),
    }
    for name, query in queries.items():
        start = time.perf_counter()
        query()
        yield Result(f"predict {name}", time.perf_counter() - start)

"""The parts of a scratchpad chip: one dataclass for each section of its machine file. Times are in cycles."""

from dataclasses import dataclass
from typing import Annotated

from quarkstream.dataflow.parameters import Cycles, Share, Size

MAX_CORES = 4096
Granule = Annotated[int, 1, 4096]


@dataclass(frozen=True)
class Cores:
    clock_ghz: Annotated[float, 1e-6, 1e3]
    groups: Annotated[int, 1, 64]
    rows: int
    columns: int
    router_side: int = 1
    one_queue: bool = False
    semaphore_cycles: Cycles = 0
    sync_cycles: Cycles = 0
    launch_cycles: Cycles = 0


@dataclass(frozen=True)
class Scratchpad:
    bytes: int
    bytes_per_cycle: float
    alignment: Granule = 1
    strided: bool = True


@dataclass(frozen=True)
class Direct:
    word_bytes: Granule
    load_cycles: Cycles
    store_cycles: Cycles
    cache_bytes: Size = 0
    cache_choices: tuple[Size, ...] = (0,)
    cache_line_bytes: Granule = 256
    hit_cycles: Cycles = 0


@dataclass(frozen=True)
class Shared:
    bytes: int
    bytes_per_cycle: float
    latency: Cycles


@dataclass(frozen=True)
class MainMemory:
    gigabytes: Annotated[float, 1e-6, 1e5]
    gigabytes_per_second: float
    line_bytes: Granule
    per_group: bool = False
    read_efficiency: Share = 1
    write_efficiency: Share = 1
    writer_cycles: Cycles = 0
    open_cycles: Cycles = 0
    page_bytes: int = 8192
    sector_bytes: Granule | None = None  # without it, part of a line costs as much as all of it
    word_bytes: Granule = 1
    merge_cycles: Cycles = 0
    merge_latency: Cycles = 0


@dataclass(frozen=True)
class Dma:
    issue_cycles: Cycles
    get_latency: Cycles
    put_latency: Cycles
    line_cycles: float
    get_spread: Cycles = 0


@dataclass(frozen=True)
class Mesh:
    issue_cycles: Cycles
    latency: Cycles
    hop_cycles: Cycles
    bytes_per_cycle: float
    gigabytes_per_second: float
    reply_cycles: Cycles = 0
    any_multicast: bool = True


@dataclass(frozen=True)
class ClusterNetwork:
    gigabytes_per_second: float


@dataclass(frozen=True)
class Backbone:
    gigabytes_per_second: float
    latency: Cycles
    ring: bool = False


@dataclass(frozen=True)
class VectorUnit:
    flops_per_cycle: dict[str, float]
    start_cycles: Cycles = 0
    matmul_efficiency: Share = 1
    kernel_efficiency: Share = 1


@dataclass(frozen=True)
class TensorUnit:
    macs_per_cycle: dict[str, int]
    side: int
    latency: Cycles = 0
    paged: bool = False  # each side x K block of a factor lies in its own page of main memory


@dataclass(frozen=True)
class Host:
    gigaflops: float
    gigabytes_per_second: float
    on_chip: bool = False  # then each group has one, and only hosts send messages

    def seconds(self, flops: float, size: float) -> float:
        return max(flops / self.gigaflops, size / self.gigabytes_per_second) / 1e9


@dataclass(frozen=True)
class Chip:
    """`cores` is the file's [chip] section; the others have their own names."""

    cores: Cores
    scratchpad: Scratchpad
    memory: MainMemory
    dma: Dma
    mesh: Mesh
    backbone: Backbone
    vector: VectorUnit
    host: Host
    direct: Direct | None = None
    shared: Shared | None = None
    cluster_network: ClusterNetwork | None = None
    tensor: TensorUnit | None = None

    @property
    def hertz(self) -> float:
        return self.cores.clock_ghz * 1e9

    @property
    def group_size(self) -> int:
        return self.cores.rows * self.cores.columns

    @property
    def core_count(self) -> int:
        return self.cores.groups * self.group_size

    @property
    def memory_count(self) -> int:
        return self.cores.groups if self.memory.per_group else 1

    @property
    def host_count(self) -> int:
        return self.cores.groups if self.host.on_chip else 1

    def per_cycle(self, gigabytes_per_second: float) -> float:
        """A bandwidth in bytes per cycle."""
        return gigabytes_per_second / self.cores.clock_ghz

    def line_cycles(self, is_read: bool, writers: int = 0) -> float:
        """How long a whole line occupies main memory, while so many cores write to it."""
        memory = self.memory
        ideal = memory.line_bytes / self.per_cycle(memory.gigabytes_per_second)
        if is_read:
            return ideal / memory.read_efficiency
        return (
            ideal / memory.write_efficiency + min(writers, self.core_count // self.memory_count) * memory.writer_cycles
        )

    def streaming_cycles(self, read: float, written: float, groups: int) -> float:
        """The least time in which all cores of so many groups move these bytes from and to main memory."""
        lines = read * self.line_cycles(True) + written * self.line_cycles(False, groups * self.group_size)
        cycles = lines / self.memory.line_bytes / min(groups, self.memory_count)
        if self.memory.per_group or self.backbone.ring:
            return cycles
        return max(cycles, (read + written) / self.per_cycle(self.backbone.gigabytes_per_second))

    def contradiction(self) -> str | None:
        """What is wrong between values that are each in range."""
        if self.core_count > MAX_CORES:
            return f"[chip] has {self.core_count} cores, and the limit is {MAX_CORES}"
        if self.scratchpad.alignment.bit_count() != 1 or self.memory.line_bytes.bit_count() != 1:
            return "scratchpad.alignment and memory.line_bytes must be powers of two"
        if self.memory.line_bytes % (self.memory.sector_bytes or 1):
            return "memory.sector_bytes must divide memory.line_bytes"
        if direct := self.direct:
            if direct.cache_bytes not in direct.cache_choices:
                return f"direct.cache_bytes must be one of direct.cache_choices, {list(direct.cache_choices)}"
            if any(size >= self.scratchpad.bytes or size % direct.cache_line_bytes for size in direct.cache_choices):
                return "direct.cache_choices must be whole cache lines, and less than scratchpad.bytes"
        return None

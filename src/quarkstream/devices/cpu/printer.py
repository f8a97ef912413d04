"""Prints a trace as LLVM IR with explicit vectors across sites, and a loop over columns."""

from functools import partial
from typing import NamedTuple

from quarkstream.devices.cpu.addresses import Addresses, line_of
from quarkstream.devices.cpu.arithmetic import ArithmeticPrinter
from quarkstream.devices.cpu.builder import SCALAR, Builder
from quarkstream.devices.cpu.chunks import chunk_module
from quarkstream.devices.cpu.interleaving import interleave
from quarkstream.devices.cpu.memory import MemoryPrinter
from quarkstream.devices.cpu.registers import Move, finish_early, fit_registers, rereadable, store_early
from quarkstream.devices.cpu.stages import rounds, stages
from quarkstream.kernel.ir import F64, U32, Node
from quarkstream.kernel.trace import Trace

_INDICES = ("site", "column", "neighbour")
_BATCH, _BATCH_BYTES = 16, 2**18  # the most vectors that go through a stage together, and stack that they pass on
_TABLE_AHEAD = 128  # bytes; a stencil reads its many tables too slowly for the hardware to see streams in them


class _Kernel(NamedTuple):
    """What the stages of a kernel share."""

    builder: Builder
    trace: Trace
    width: int
    registers: int
    streamed: frozenset[int]
    totals: str  # a vector for each sum and column


def print_llvm(trace: Trace, width: int, registers: int, streamed: frozenset[int]) -> str:
    builder, wide, sums = Builder(), f"<{width} x double>", len(trace.sums) * trace.columns
    totals = builder.stack(wide, max(sums, 1))
    if sums:
        with builder.loop(0, sums) as index:
            builder.do(f"store {wide} zeroinitializer, ptr {builder.offset(wide, totals, index)}")
    _print_stages(_Kernel(builder, trace, width, registers, streamed, totals))
    if sums:
        with builder.loop(0, sums) as index:
            lanes = builder.value(f"load {wide}, ptr {builder.offset(wide, totals, index)}")
            total = builder.intrinsic("double", f"vector.reduce.fadd.v{width}f64", ("double", "0.0"), (wide, lanes))
            builder.do(f"store double {total}, ptr {builder.offset('double', '%sums', index)}")
    pointers = [f"%array{slot}" for slot in range(len(trace.storages))]
    pointers += [f"%table{index}" for index in range(len(trace.displacements))]
    return chunk_module(builder, pointers, width, sums)


def _print_stages(kernel: _Kernel) -> None:
    builder, trace, width = kernel.builder, kernel.trace, kernel.width
    # More than 16 registers spill less, in shorter code.
    parts = stages(trace, width) if kernel.registers <= 16 and not trace.shown else rounds(trace, width)
    if len(parts) == 1:
        _Printer(kernel, trace).loop("%start", "%stop")
        return
    passed = dict(list(enumerate(parts[0].storages))[len(trace.storages) :])
    vector_bytes = sum(storage.layout.tile_stride * storage.type.bytes for storage in passed.values())
    batch = 1 if trace.shown else max(min(_BATCH, _BATCH_BYTES // max(vector_bytes, 1)), 1)
    with builder.loop("%start", "%stop", batch * width) as start:
        stop = builder.least(builder.value(f"add i64 {start}, {batch * width}"), "%stop")
        for slot, storage in passed.items():  # only the batch's sites exist, on the stack
            space = builder.stack(SCALAR[storage.type], batch * storage.layout.tile_stride)
            origin = builder.value(f"mul i64 {start}, {-storage.element.components * storage.columns}")
            builder.do(f"%array{slot} = getelementptr {SCALAR[storage.type]}, ptr {space}, i64 {origin}")
        for part in parts:
            _Printer(kernel, part).loop(start, stop)


class _Printer:
    """One stage. Loads and spills are volatile, or LLVM would merge them and undo the plan for the registers."""

    def __init__(self, kernel: _Kernel, trace: Trace) -> None:
        self.kernel, self.trace, self.builder = kernel, trace, kernel.builder
        self.width, self.registers = kernel.width, kernel.registers
        self.names: dict[Node, str] = {}
        self.spilled: dict[Node, str] = {}
        self.rereadable = rereadable(trace)
        self.arithmetic = ArithmeticPrinter(self.builder, self.width, self.names)
        self.memory = MemoryPrinter(Addresses(self.builder, trace, self.width, self.names), kernel.streamed)
        self.wide = self.arithmetic.vector(F64)

    def loop(self, start: str, stop: str) -> None:
        with self.builder.loop(start, stop, self.width) as site:
            self._columns(site)

    def _columns(self, site: str) -> None:
        """What all columns share is computed once, and waits on the stack."""
        is_own = {node: self.trace.columns == 1 or node.by_column or node.op == "sum" for node in self.trace.nodes}
        own, shared = ([node for node in is_own if is_own[node] is wanted] for wanted in (True, False))
        needed = {arg for node in own for arg in node.args if arg.type.is_float}
        kept = {node for node in shared if node in needed and not self._can_reread(node)}
        self._straight_line(shared, site, "", kept)
        self.memory.locate([node for node in shared if node.op == "load"])
        self.spilled = {node: self.spilled[node] for node in kept}
        with self.builder.loop(0, self.trace.columns) as column:
            self._straight_line(own, site, column, set())

    def _can_reread(self, node: Node) -> bool:
        return node.type.is_float and (node.op == "const" or node in self.rereadable)

    def _straight_line(self, nodes: list[Node], site: str, column: str, kept: set[Node]) -> None:
        waiting = set(self.spilled)
        converted = {node for node in nodes if node.op == "cast" and node.type.is_float} - kept
        repeatable = {node for node in self.trace.nodes if self._can_reread(node)}
        repeatable |= {node for node in converted if node.args[0] in repeatable}
        for node in nodes:
            if node.op in _INDICES:
                self.names[node] = self._index(node, site, column)
            elif node.op == "const":
                self.names[node] = self.arithmetic.compute(node)
        self.memory.locate([node for node in nodes if self.memory.moves_whole_vector(node)])
        upcoming = self.memory.upcoming(column, len(self.kernel.trace.storages)) if column else []
        nodes = [node for node in nodes if node.op not in _INDICES]
        if self.trace.columns > 1:  # with one column, they cost more in spills than they gain
            nodes = finish_early(interleave(nodes, repeatable))
        nodes = store_early(nodes, partial(line_of, self.trace))
        moves = list(fit_registers(nodes, self.registers, repeatable, waiting))
        for done, (move, node) in enumerate(moves):
            for line in upcoming[done * len(upcoming) // len(moves) : (done + 1) * len(upcoming) // len(moves)]:
                self.builder.prefetch(*line, level=1 if self.registers > 16 else 2)  # as tuned on AVX-512 and AVX2
            if move is Move.RELOAD:
                vector = self.arithmetic.vector(node.type)
                self.names[node] = self.builder.value(f"load volatile {vector}, ptr {self.spilled[node]}")
            elif move is Move.COMPUTE:
                if node in repeatable and node.op == "cast":
                    self._compute(node.args[0], column)
                self._compute(node, column)
            if node not in self.spilled and (move is Move.SPILL or node in kept):
                vector = self.arithmetic.vector(node.type)
                self.spilled[node] = self.builder.stack(vector, 1, self.width * node.type.bytes)
                self.builder.do(f"store volatile {vector} {self.names[node]}, ptr {self.spilled[node]}")

    def _compute(self, node: Node, column: str) -> None:
        builder, wide = self.builder, self.wide
        if node.op == "sum":
            number = [total.attr for total in self.kernel.trace.sums].index(node.attr)
            index = builder.value(f"add i64 {column}, {number * self.trace.columns}")
            pointer, term = builder.offset(wide, self.kernel.totals, index), self.arithmetic.cast(node.args[0], F64)
            total = builder.value(f"fadd {wide} {builder.value(f'load {wide}, ptr {pointer}')}, {term}")
            builder.do(f"store {wide} {total}, ptr {pointer}")
        elif node.op == "store":
            self.memory.store(node)
        else:
            self.names[node] = self.memory.load(node) if node.op == "load" else self.arithmetic.compute(node)

    def _index(self, node: Node, site: str, column: str) -> str:
        builder, first = self.builder, column if node.op == "column" else site
        if node.op == "neighbour":
            pointer = builder.offset("i32", f"%table{self.kernel.trace.displacements.index(node.attr)}", site)
            if self.registers <= 16:  # it gains with AVX2, and loses with AVX-512
                builder.prefetch(pointer, _TABLE_AHEAD)
            first = builder.value(f"zext i32 {builder.value(f'load i32, ptr {pointer}')} to i64")
        self.memory.addresses.first_lane[node] = first
        vector = builder.splat("i32", builder.value(f"trunc i64 {first} to i32"), self.width)
        lanes = ", ".join(f"i32 {lane}" for lane in range(self.width))
        return (
            vector if node.op == "column" else builder.value(f"xor {self.arithmetic.vector(U32)} {vector}, <{lanes}>")
        )

"""Prints a trace as LLVM IR with explicit vectors across sites, and a loop over columns."""

from quarkstream.devices.cpu.addresses import Addresses
from quarkstream.devices.cpu.arithmetic import ArithmeticPrinter
from quarkstream.devices.cpu.builder import Builder
from quarkstream.devices.cpu.chunks import chunk_module
from quarkstream.devices.cpu.memory import MemoryPrinter
from quarkstream.devices.cpu.registers import Move, fit_registers, store_early
from quarkstream.kernel.ir import F64, U32, Node
from quarkstream.kernel.trace import Trace

_INDICES = ("site", "column", "neighbour")


def print_llvm(trace: Trace, width: int, registers: int, streamed: frozenset[int]) -> str:
    return _Printer(trace, width, registers, streamed).module()


class _Printer:
    """Loads and spills are volatile, or LLVM would merge them and undo the plan for the registers."""

    def __init__(self, trace: Trace, width: int, registers: int, streamed: frozenset[int]) -> None:
        self.trace, self.width, self.registers = trace, width, registers
        self.builder = Builder()
        self.names: dict[Node, str] = {}
        self.spilled: dict[Node, str] = {}
        self.stored = {node.attr for stores in trace.stores.values() for node in stores}
        self.arithmetic = ArithmeticPrinter(self.builder, width, self.names)
        self.memory = MemoryPrinter(Addresses(self.builder, trace, width, self.names), streamed)
        self.sums, self.wide = len(trace.sums) * trace.columns, self.arithmetic.vector(F64)
        self.totals = self.builder.stack(self.wide, max(self.sums, 1))

    def module(self) -> str:
        builder, trace = self.builder, self.trace
        if self.sums:
            with builder.loop(0, self.sums) as index:
                builder.do(f"store {self.wide} zeroinitializer, ptr {builder.offset(self.wide, self.totals, index)}")
        with builder.loop("%start", "%stop", self.width) as site:
            self._columns(site)
        if self.sums:
            with builder.loop(0, self.sums) as index:
                lanes = builder.value(f"load {self.wide}, ptr {builder.offset(self.wide, self.totals, index)}")
                name = f"vector.reduce.fadd.v{self.width}f64"
                total = builder.intrinsic("double", name, ("double", "0.0"), (self.wide, lanes))
                builder.do(f"store double {total}, ptr {builder.offset('double', '%sums', index)}")
        pointers = [f"%array{slot}" for slot in range(len(trace.storages))]
        pointers += [f"%table{index}" for index in range(len(trace.displacements))]
        return chunk_module(builder, pointers, self.width, self.sums)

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
        return node.type.is_float and (node.op == "const" or (node.op == "load" and node.attr not in self.stored))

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
        self.memory.locate([node for node in nodes if self.memory.reads_whole_vector(node)])
        upcoming = self.memory.upcoming(column) if column else []
        nodes = store_early([node for node in nodes if node.op not in _INDICES], self.memory.line_of)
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
            index = builder.value(f"add i64 {column}, {self.trace.sums.index(node) * self.trace.columns}")
            pointer, term = builder.offset(wide, self.totals, index), self.arithmetic.cast(node.args[0], F64)
            total = builder.value(f"fadd {wide} {builder.value(f'load {wide}, ptr {pointer}')}, {term}")
            builder.do(f"store {wide} {total}, ptr {pointer}")
        elif node.op == "store":
            self.memory.store(node)
        else:
            self.names[node] = self.memory.load(node) if node.op == "load" else self.arithmetic.compute(node)

    def _index(self, node: Node, site: str, column: str) -> str:
        builder, first = self.builder, column if node.op == "column" else site
        if node.op == "neighbour":
            pointer = builder.offset("i32", f"%table{self.trace.displacements.index(node.attr)}", site)
            first = builder.value(f"zext i32 {builder.value(f'load i32, ptr {pointer}')} to i64")
        self.memory.addresses.first_lane[node] = first
        vector = builder.splat("i32", builder.value(f"trunc i64 {first} to i32"), self.width)
        lanes = ", ".join(f"i32 {lane}" for lane in range(self.width))
        return (
            vector if node.op == "column" else builder.value(f"xor {self.arithmetic.vector(U32)} {vector}, <{lanes}>")
        )

"""Prints how the threads of a site read each other's values, through shared memory."""

from itertools import islice

from quarkstream.devices.cuda.shape import Shape
from quarkstream.kernel.ir import F16, F32, F64, Node, Type
from quarkstream.kernel.trace import Trace

_BYTES = 20480  # the most that a block shows at a time
_PIECES = {F16: ("uint4", 4), F32: ("float4", 4), F64: ("double2", 2)}  # 16 bytes, and the registers in them


class AcrossPrinter:
    """Values are written in batches, between barriers. So every thread of a block must run the whole kernel."""

    def __init__(self, lines: list[str], trace: Trace, shape: Shape, names: dict[Node, list[str]]) -> None:
        self.lines, self.trace, self.shape, self.names = lines, trace, shape, names
        self._row = shape.threads + -shape.threads % shape.groups  # spare threads read a site beyond the last
        self._most_rows, self._rows = max(_BYTES // (16 * self._row), 1), 0
        self._places: dict[Node, int] = {}  # of the batch's values, in registers from its start
        self._read: dict[tuple[int, str], str] = {}

    def declaration(self) -> str:
        return f"__shared__ uint4 shown[{self._rows}][{self._row}];\n"

    def value(self, node: Node) -> str:
        (size, member), pair, (c_type, length) = node.attr, self.shape.pair, _PIECES[node.type]
        if node.args[0] not in self._places:
            self._show(node.args[0], node.type)
        row, word = divmod(self._places[node.args[0]] + (0 if node.type is F16 else member % pair), length)
        thread = f"threadIdx.x - group % {size // pair} + {member // pair}"
        if (row, thread) not in self._read:
            self._read[row, thread] = name = f"a{len(self.lines)}"
            self.lines.append(f"const {c_type} {name} = *({c_type}*)&shown[{row}][{thread}];")
        register = f"{self._read[row, thread]}.{'xyzw'[word]}"
        half = f"part{member % pair}({register})"
        return f"join({half}, {half})" if node.type is F16 else register

    def _show(self, first: Node, kind: Type) -> None:
        """`first`, and as many of the values after it as are ready and fit."""
        (c_type, length), each = _PIECES[kind], 1 if kind is F16 else self.shape.pair
        following = self.trace.shown[self.trace.shown.index(first) :]
        ready = (node for node in following if node in self.names and node.type is kind)
        batch = list(islice(ready, self._most_rows * length // each))
        registers = [self.names[node][i % len(self.names[node])] for node in batch for i in range(each)]
        registers += ["0"] * (-len(registers) % length)
        self.lines += ["__syncthreads();"] * bool(self._places)
        for row in range(len(registers) // length):
            piece = ", ".join(registers[row * length : (row + 1) * length])
            self.lines.append(f"*({c_type}*)&shown[{row}][threadIdx.x] = make_{c_type}({piece});")
        self.lines.append("__syncthreads();")
        self._rows = max(self._rows, len(registers) // length)
        self._places, self._read = {node: each * place for place, node in enumerate(batch)}, {}

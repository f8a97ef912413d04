"""Prints a trace as CUDA C, with one thread for each site and column, or pair of 16-bit columns.

`run` takes start, count, the blocks' partial sums, the arrays, the neighbour tables and the run-time numbers. If the
kernel has sums, `finish` adds the partial sums in a fixed order.
"""

import re

import numpy as np

from quarkstream.devices.cuda.across import AcrossPrinter
from quarkstream.devices.cuda.memory import COMPUTED, STORED, MemoryPrinter
from quarkstream.devices.cuda.prefetch import prefetches
from quarkstream.devices.cuda.prelude import HALF, WARP_SUM
from quarkstream.devices.cuda.shape import Shape
from quarkstream.kernel.ir import BOOL, F16, F32, F64, FUNCTIONS, U32, Node, widest
from quarkstream.kernel.trace import Trace

FINISH_THREADS = 512
_SHARED_BYTES = 12288  # shared memory is taken from the L1 cache, which stencils need
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"shl": "<<", "shr": ">>", "lt": "<", "le": "<=", "eq": "=="}


def entry_point(trace: Trace) -> str:
    """Profilers show this name."""
    return "run_" + re.sub(r"[^A-Za-z0-9]+", "_", trace.name).strip("_")


def print_cuda(trace: Trace, shape: Shape, numbers: int) -> str:
    return _Printer(trace, shape).module(numbers)


class _Printer:
    def __init__(self, trace: Trace, shape: Shape) -> None:
        self.trace, self.shape = trace, shape
        self.lines: list[str] = []
        self.names: dict[Node, list[str]] = {}  # one per column of the thread, or one for all
        self.memory = MemoryPrinter(self.lines, trace, shape.pair, self._scalar)
        self.across = AcrossPrinter(self.lines, trace, shape, self.names)

    def module(self, numbers: int) -> str:
        trace, shape = self.trace, self.shape
        for node in trace.nodes:
            self._print(node)
        arrays = [f"{STORED[s.type]}* __restrict__ array{slot}" for slot, s in enumerate(trace.storages)]
        parameters = ["unsigned start", "unsigned count", "double* partials", *arrays]
        parameters += [f"const unsigned* __restrict__ table{index}" for index in range(len(trace.displacements))]
        parameters += [f"double number{index}" for index in range(numbers)]
        terms = [f"term{k}_{i}" for k in range(len(trace.sums)) for i in range(shape.pair)]
        summed = COMPUTED[widest([F32, *(node.type for node in trace.sums)])]
        body, live = "\n".join(self.lines), f"offset < count && local < {shape.sites}"
        site, opening = "start + offset", f"if ({live}) "
        if trace.shown:  # spare threads meet the barriers too, on a site that exists, but keep nothing
            site = "start + (offset < count ? offset : 0)"
            opening = f"{self.across.declaration()}const bool live = {live};\n"
        return f"""{HALF}{WARP_SUM}
extern "C" __global__ void __launch_bounds__({shape.threads}, {shape.resident})
{entry_point(trace)}({", ".join(parameters)}) {{
const unsigned local = threadIdx.x / {shape.groups}, group = threadIdx.x % {shape.groups};
const unsigned offset = blockIdx.x * {shape.sites} + local, site = {site};
{" ".join(f"{summed} {term} = 0;" for term in terms)}
{opening}{{
{prefetches(trace)}
{body}
}}
{self._block_sums(terms, summed) if terms else ""}
}}
{self._finish(arrays) if terms else ""}"""

    def _block_sums(self, terms: list[str], summed: str) -> str:
        """Four threads add one term of one column over the sites of the block."""
        shape = self.shape
        batch = min(max(_SHARED_BYTES // (shape.threads * (8 if summed == "double" else 4)), 1), len(terms))
        text = [f"__shared__ {summed} shared[{batch}][{shape.threads}];"]
        for first in range(0, len(terms), batch):
            some = terms[first : first + batch]
            text += ["__syncthreads();"] * (first > 0)
            text += [f"shared[{row}][threadIdx.x] = {term};" for row, term in enumerate(some)]
            text.append(f"""__syncthreads();
for (unsigned job = threadIdx.x / 4; job < {-(-len(some) * shape.groups // 8) * 8}; job += {shape.threads // 4}) {{
  const unsigned row = job / {shape.groups}, g = job % {shape.groups}, term = {first} + row;
  {summed} total = 0;
  if (row < {len(some)})
    for (unsigned s = threadIdx.x % 4; s < {shape.sites}; s += 4) total += shared[row][s * {shape.groups} + g];
  total += __shfl_down_sync(~0u, total, 2);
  total += __shfl_down_sync(~0u, total, 1);
  const unsigned index = term / {shape.pair} * {self.trace.columns} + g * {shape.pair} + term % {shape.pair};
  if (row < {len(some)} && threadIdx.x % 4 == 0) partials[(size_t)index * gridDim.x + blockIdx.x] = total;
}}""")
        return "\n".join(text)

    def _finish(self, arrays: list[str]) -> str:
        columns, cases = self.trace.columns, []
        for k, (slot, component) in enumerate(node.attr for node in self.trace.sums):
            layout = self.trace.storages[slot].layout
            address = f"column * {layout.pack_stride} + {layout.offsets[component]}"
            cases.append(f"if (blockIdx.x / {columns} == {k}) array{slot}[{address}] = total;")
        return f"""extern "C" __global__ void finish(unsigned blocks, const double* partials, {", ".join(arrays)}) {{
__shared__ double warps[{FINISH_THREADS // 32}];
double total = 0;
#pragma unroll 8
for (unsigned i = threadIdx.x; i < blocks; i += {FINISH_THREADS}) total += partials[(size_t)blockIdx.x * blocks + i];
total = warp_sum(total);
if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = total;
__syncthreads();
if (threadIdx.x >= 32) return;
total = warp_sum(threadIdx.x < {FINISH_THREADS // 32} ? warps[threadIdx.x] : 0);
if (threadIdx.x) return;
const unsigned column = blockIdx.x % {columns};
{" ".join(cases)}
}}"""

    def _stored(self, node: Node, i: int) -> str:
        names = self.names[node]
        return f"part{i}({names[0]})" if node.type is F16 else names[i % len(names)]

    def _scalar(self, node: Node, i: int) -> str:
        """The node's value in the thread's i-th column, with 16-bit numbers widened."""
        return f"widen({self._stored(node, i)})" if node.type is F16 else self._stored(node, i)

    def _print(self, node: Node) -> None:
        columns = range(self.shape.pair)
        if node.op == "store":
            self.memory.store(node, [self._stored(node.args[2], i) for i in columns])
            return
        if node.op == "sum":
            k = self.trace.sums.index(node)
            self.lines += [f"{self.memory.if_live}term{k}_{i} = {self._scalar(node.args[0], i)};" for i in columns]
            return
        if node.op == "load":
            values = self.memory.load(node)
        elif node.op == "across":
            values = [self.across.value(node)]
        elif node.type is F16 and node.op in ("add", "sub", "mul", "neg", "fma"):
            args = [self.names[arg][0] for arg in node.args]
            values = [f"h{node.op}({', '.join(_signed(node, args, 'hneg'))})"]
        elif node.type is F16 and node.op == "select" and not node.args[0].by_column:
            values = ["{} ? {} : {}".format(*(self.names[arg][0] for arg in node.args))]
        else:
            values = [self._expression(node, i) for i in (columns if node.by_column else [0])]
            if node.type is F16:
                values = [f"join(narrow({values[0]}), narrow({values[-1]}))"]
        names = self.names[node] = [f"v{len(self.names)}{'ab'[i]}" for i in range(len(values))]
        self.lines += [f"{COMPUTED[node.type]} {name} = {value};" for name, value in zip(names, values)]

    def _expression(self, node: Node, i: int) -> str:
        op, kind = node.op, F32 if node.type is F16 else node.type
        args, suffix = [self._scalar(arg, i) for arg in node.args], "f" if kind is F32 else ""
        match op:
            case "site":
                return "site"
            case "column":
                return f"group * {self.shape.pair} + {i}"
            case "neighbour":
                return f"__ldg(table{self.trace.displacements.index(node.attr)} + site)"
            case "number":
                return f"({COMPUTED[kind]})number{node.attr}"
            case "const" if not kind.is_float:
                return f"{node.attr}u"
            case "const":
                return f"({COMPUTED[kind]})__longlong_as_double({np.float64(node.attr).view(np.int64)}ll)"
            case "cast":
                return f"({COMPUTED[kind]}){args[0]}"
            case "bitcast":
                return f"{'__float_as_uint' if kind is U32 else '__uint_as_float'}({args[0]})"
            case "fma":
                return f"fma{suffix}({', '.join(_signed(node, args, '-'))})"
            case "neg":
                return f"-{args[0]}"
            case "not":
                return f"{'!' if kind is BOOL else '~'}{args[0]}"
            case "select":
                return f"{args[0]} ? {args[1]} : {args[2]}"
            case _ if op in FUNCTIONS:
                return f"{op}{'' if kind is F64 else 'f'}({args[0]})"
        return f"{args[0]} {_OPERATORS[op]} {args[1]}"


def _signed(node: Node, args: list[str], negate: str) -> list[str]:
    signs = (node.attr[0], 1, node.attr[1]) if node.op == "fma" else (1,) * len(args)
    return [arg if sign > 0 else f"{negate}({arg})" for arg, sign in zip(args, signs)]

"""Prints a trace as C for one tile in a core's scratchpad, with vectors across eight columns."""

import math

from quarkstream.devices.simulated.schedule import Schedule
from quarkstream.errors import InputError
from quarkstream.kernel.ir import BOOL, F16, F32, F64, FUNCTIONS, U32, Node

_SCALAR = {BOOL: "int", U32: "uint32_t", F32: "float", F64: "double"}
_LANES = {BOOL: "lanes_int", U32: "lanes_uint32", F32: "lanes_float", F64: "lanes_double"}
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "and": "&", "or": "|", "xor": "^", "shl": "<<"}
_INFIX |= {"shr": ">>", "lt": "<", "le": "<=", "eq": "=="}
_MULTIPLY_ADD = {F32: "simd_vmas", F64: "simd_vmad"}
_PRELUDE = """#include <math.h>
#include <string.h>

typedef union { doublev8 all; double lane[8]; } lanes_double;
typedef union { floatv8 all; float lane[8]; } lanes_float;
typedef struct { uint32_t lane[8]; } lanes_uint32;
typedef struct { int lane[8]; } lanes_int;

/* Lanes past the last column repeat it, and are never stored. */
#define EACH_LANE for (int l = 0; l < 8; l++)
#define OR_LAST(l) (l < lanes ? l : lanes - 1)
#define IS_WHOLE(v, p) (lanes == 8 && (uintptr_t)(p) % sizeof(v) == 0)
#define LOAD(v, p) if (IS_WHOLE(v, p)) simd_load(v.all, p); else EACH_LANE v.lane[l] = (p)[OR_LAST(l)]
#define STORE(v, p) if (IS_WHOLE(v, p)) simd_store(v.all, p); else memcpy(p, v.lane, lanes * sizeof v.lane[0])
#define BITS(from, to, x) (((union { from a; to b; }){.a = x}).b)
"""


def print_tile(schedule: Schedule) -> str:
    return _Printer(schedule).function()


class _Printer:
    """What all columns share is scalar, and computed once for each site."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.trace = schedule, schedule.kernel.trace
        self.names = {node: f"v{index}" for index, node in enumerate(self.trace.nodes)}
        self._splats: set[Node] = set()
        if any(node.type is F16 for node in self.trace.nodes):
            raise InputError(f"{self.trace.name} uses 16-bit fields, which are not exported")
        if any(node.op == "across" for node in self.trace.nodes):
            raise InputError(f"{self.trace.name} mixes its columns, which is not exported")

    def function(self) -> str:
        schedule, trace = self.schedule, self.trace
        # A shared store must not pass the columns' loads of the same numbers, so it stays in the loop.
        inside = {node for node in trace.nodes if node.by_column or node.op in ("store", "sum")}
        per_column = [self._statement(node) for node in trace.nodes if node in inside]
        shared = [self._statement(node) for node in trace.nodes if node not in inside]
        shared += [self._splat(node) for node in trace.nodes if node in self._splats]
        fields = (
            f"{_SCALAR[trace.storages[slot].type]} *field{slot} = (void *)(buffer + {origin});"
            for slot, origin in schedule.origins.items()
        )
        lines = [
            *fields,
            f"const uint32_t *table = (void *)(buffer + {schedule.table_origin});",
            f"double *sums = (void *)(buffer + {schedule.sums_origin});",
            "(void)table, (void)numbers, memset(sums, 0, TILE_SUM_BYTES);",
            "for (uint32_t site = 0; site < sites; site++) {",
            *(f"  {line}" for line in shared),
            "  for (int column = 0; column < COLUMNS; column += 8) {",
            "    const int lanes = COLUMNS - column < 8 ? COLUMNS - column : 8;",
            "    (void)lanes;",
            *(f"    {line}" for line in per_column),
            "  }",
            "}",
        ]
        body = "".join(f"  {line}\n" for line in lines)
        return (
            f"{_PRELUDE}\nstatic void compute_tile(char *buffer, uint32_t sites, const double *numbers) {{\n{body}}}\n"
        )

    def _splat(self, node: Node) -> str:
        name = self.names[node]
        if node.type is F64:
            return f"const doublev8 {name}_all = simd_vcpyfd({name});"
        lanes = f"{name}_lanes"
        return f"lanes_float {lanes}; EACH_LANE {lanes}.lane[l] = {name}; const floatv8 {name}_all = {lanes}.all;"

    def _lane(self, node: Node) -> str:
        return self.names[node] + ".lane[l]" * node.by_column

    def _vector(self, node: Node) -> str:
        if not node.by_column:
            self._splats.add(node)
        return self.names[node] + (".all" if node.by_column else "_all")

    def _place(self, node: Node, column: str) -> str:
        slot, component = node.attr
        layout, site = self.trace.storages[slot].layout, self._lane(node.args[0])
        column = f"{column} * {layout.pack_stride}"
        return f"field{slot}[(long){site} * {layout.tile_stride} + {column} + {layout.offsets[component]}]"

    def _is_vector_access(self, node: Node) -> bool:
        site, column = node.args[:2]
        is_adjacent = self.trace.storages[node.attr[0]].layout.pack_stride == 1
        return is_adjacent and node.type.is_float and column.op == "column" and not site.by_column

    def _statement(self, node: Node) -> str:
        name = self.names[node]
        if node.op == "column":
            return f"lanes_uint32 {name}; EACH_LANE {name}.lane[l] = column + OR_LAST(l); (void){name};"
        if node.op == "sum":
            slot, component = node.attr
            first = self.schedule.sum_offsets[self.schedule.kernel.sums.index(slot)] // 8 + component
            place = f"sums[{first} + (column + l) * {self.trace.storages[slot].element.components}]"
            return f"for (int l = 0; l < lanes; l++) {place} += {self._lane(node.args[0])};"
        if node.op == "store":
            _, column, value = node.args
            if self._is_vector_access(node) and value.by_column:
                return f"STORE({self.names[value]}, &{self._place(node, 'column')});"
            return f"for (int l = 0; l < lanes; l++) {self._place(node, self._lane(column))} = {self._lane(value)};"
        if not node.by_column:
            return f"const {_SCALAR[node.type]} {name} = {self._expression(node)};"
        declaration = f"{_LANES[node.type]} {name};"
        if node.op == "load" and self._is_vector_access(node):
            return f"{declaration} LOAD({name}, &{self._place(node, 'column')});"
        if not (node.type.is_float and node.op in ("add", "sub", "mul", "neg", "fma")):
            return f"{declaration} EACH_LANE {name}.lane[l] = {self._expression(node)};"
        args = list(map(self._vector, node.args))
        if node.op == "fma":
            first, last = ("-" * (sign < 0) for sign in node.attr)
            return (
                f"{declaration} {name}.all = {_MULTIPLY_ADD[node.type]}({first}{args[0]}, {args[1]}, {last}{args[2]});"
            )
        return f"{declaration} {name}.all = {f' {_INFIX[node.op]} '.join(args) if args[1:] else '-' + args[0]};"

    def _expression(self, node: Node) -> str:
        op, kind = node.op, _SCALAR[node.type]
        args = list(map(self._lane, node.args))
        if op == "const":
            value = float(node.attr)
            text = value.hex() if math.isfinite(value) else str(value).upper().replace("INF", "INFINITY")
            return f"({kind}){text}"
        if op == "load":
            place = self._place(node, args[1])
            return (
                place if node.args[0].op in ("site", "neighbour", "const") else f"{args[0]} == UINT32_MAX ? 0 : {place}"
            )
        if op == "neighbour":
            return f"table[{self.trace.displacements.index(node.attr) * self.schedule.shape.tile} + site]"
        if op == "fma":
            return f"{'-' * (node.attr[0] < 0)}{args[0]} * {args[1]} {'+-'[node.attr[1] < 0]} {args[2]}"
        if op in _INFIX:
            return f"{args[0]} {_INFIX[op]} {args[1]}"
        if op in FUNCTIONS:
            return f"{op}{'f' * (node.type is F32)}({args[0]})"
        if op == "bitcast":
            return f"BITS({_SCALAR[node.args[0].type]}, {kind}, {args[0]})"
        return {
            "site": "site",
            "number": f"({kind})numbers[{node.attr}]",
            "cast": "{0} != 0" if node.type is BOOL else f"({kind}){{0}}",
            "neg": "-{0}",
            "not": "!{0}" if node.type is BOOL else "~{0}",
            "select": "{0} ? {1} : {2}",
        }[op].format(*args)

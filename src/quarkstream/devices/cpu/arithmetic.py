"""Prints the arithmetic of a CPU kernel as LLVM vector instructions."""

import struct

import numpy as np

from quarkstream.devices.cpu.builder import SCALAR, Builder
from quarkstream.kernel.ir import BOOL, F16, F32, F64, FUNCTIONS, Node, Type

_FLOAT_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "lt": "fcmp olt", "le": "fcmp ole"}
_FLOAT_OPS["eq"] = "fcmp oeq"
_INTEGER_OPS = {"div": "udiv", "mod": "urem", "shr": "lshr", "lt": "icmp ult", "le": "icmp ule", "eq": "icmp eq"}


class ArithmeticPrinter:
    def __init__(self, builder: Builder, width: int, names: dict[Node, str]) -> None:
        self.builder, self.width, self.names = builder, width, names

    def vector(self, kind: Type) -> str:
        return f"<{self.width} x {SCALAR[kind]}>"

    def convert(self, value: str, source: Type, target: Type) -> str:
        if source is target:
            return value
        if F16 in (source, target) and F32 not in (source, target):
            return self.convert(self.convert(value, source, F32), F32, target)
        if target is BOOL:
            return self.builder.value(
                f"{'fcmp une' if source.is_float else 'icmp ne'} {self.vector(source)} {value}, zeroinitializer"
            )
        if source.is_float and target.is_float:
            op = "fpext" if target.bytes > source.bytes else "fptrunc"
        else:
            op = "fptoui" if source.is_float else "uitofp" if target.is_float else "zext"
        result = self.builder.value(f"{op} {self.vector(source)} {value} to {self.vector(target)}")
        # LLVM would turn the least of this and 0 into a conversion to no bits, and abort.
        return self.builder.value(f"freeze {self.vector(target)} {result}") if op == "fptoui" else result

    def cast(self, node: Node, target: Type) -> str:
        return self.convert(self.names[node], node.type, target)

    def _intrinsic(self, name: str, kind: Type, args: list[str]) -> str:
        vector = self.vector(kind)
        return self.builder.intrinsic(vector, f"{name}.v{self.width}f{8 * kind.bytes}", *((vector, a) for a in args))

    def _constant(self, value: float, kind: Type) -> str:
        if kind.is_float:
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", kind.dtype.type(value)).hex()
        else:
            text = str(value)
        return f"splat ({SCALAR[kind]} {text})"

    def compute(self, node: Node) -> str:
        op, kind, value = node.op, node.type, self.builder.value
        if op == "const":
            return self._constant(node.attr, kind)
        if op == "number":
            scalar = value(f"load double, ptr {self.builder.offset('double', '%numbers', node.attr)}")
            return self.convert(self.builder.splat("double", scalar, self.width), F64, kind)
        if op == "cast":
            return self.cast(node.args[0], kind)
        args, operand = [self.names[arg] for arg in node.args], node.args[-1].type
        vector = self.vector(operand)
        if op == "fma":
            for position, sign in zip((0, 2), node.attr):
                args[position] = args[position] if sign > 0 else value(f"fneg {vector} {args[position]}")
            return self._intrinsic("fmuladd", kind, args)
        if op in FUNCTIONS:
            return self._intrinsic(op, kind, args)
        if op == "neg":
            return value(f"fneg {vector} {args[0]}")
        if op == "not":
            return value(f"xor {vector} {args[0]}, {self._constant(1 if kind is BOOL else -1, kind)}")
        if op == "bitcast":
            return value(f"bitcast {vector} {args[0]} to {self.vector(kind)}")
        if op == "select":
            return value(f"select {self.vector(BOOL)} {args[0]}, {vector} {args[1]}, {vector} {args[2]}")
        instruction = _FLOAT_OPS[op] if operand.is_float else _INTEGER_OPS.get(op, op)
        return value(f"{instruction} {vector} {args[0]}, {args[1]}")

"""A small writer of LLVM IR text: values, blocks, counted loops and stack space."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from quarkstream.kernel.ir import BOOL, F16, F32, F64, U32

SCALAR = {BOOL: "i1", U32: "i32", F16: "half", F32: "float", F64: "double"}


class Builder:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._stack: list[str] = []
        self._declarations: set[str] = set()
        self._count = 0
        self.block = "entry"

    def _name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def value(self, instruction: str) -> str:
        name = self._name("%v")
        self._lines.append(f"{name} = {instruction}")
        return name

    def intrinsic(self, result: str, name: str, *arguments: tuple[str, Any]) -> str:
        """Call one of LLVM's own functions. Each argument is a type and a value."""
        self._declarations.add(f"declare {result} @llvm.{name}({', '.join(kind for kind, _ in arguments)})\n")
        call = f"call {result} @llvm.{name}({', '.join(f'{kind} {value}' for kind, value in arguments)})"
        if result != "void":
            return self.value(call)
        self.do(call)
        return ""

    def prefetch(self, pointer: str, offset: int | str, writes: bool = False, level: int = 2) -> None:
        line = self.value(f"getelementptr i8, ptr {pointer}, i64 {offset}")
        self.intrinsic("void", "prefetch.p0", ("ptr", line), ("i32", int(writes)), ("i32", 4 - level), ("i32", 1))

    def stack(self, kind: str, count: int, alignment: int = 64) -> str:
        name = self._name("%stack")
        self._stack.append(f"{name} = alloca {kind}, i32 {count}, align {alignment}")
        return name

    def constants(self, numbers: Sequence[int]) -> str:
        """A pointer to a table of i64."""
        name, entries = self._name("@table"), ", ".join(f"i64 {number}" for number in numbers)
        self._declarations.add(f"{name} = private constant [{len(numbers)} x i64] [{entries}]\n")
        return name

    def offset(self, kind: str, pointer: str, index: Any) -> str:
        return self.value(f"getelementptr inbounds {kind}, ptr {pointer}, i64 {index}") if index else pointer

    def least(self, a: Any, b: Any) -> str:
        return self.value(f"select i1 {self.value(f'icmp slt i64 {a}, {b}')}, i64 {a}, i64 {b}")

    def splat(self, kind: str, scalar: str, width: int) -> str:
        single = self.value(f"insertelement <{width} x {kind}> poison, {kind} {scalar}, i32 0")
        vector = f"<{width} x {kind}>"
        return self.value(f"shufflevector {vector} {single}, {vector} poison, <{width} x i32> zeroinitializer")

    def _enter(self, label: str) -> None:
        self._lines += [f"br label %{label}", f"{label}:"]
        self.block = label

    @contextmanager
    def loop(
        self, start: Any, stop: Any, step: Any = 1, kind: str = "", carried: list[str] | None = None
    ) -> Iterator[str]:
        """A loop that runs at least once, and yields its i64 counter.

        The body replaces entries of `carried`, values of type `kind`, with those for the next round.
        """
        before, top, after, following = self.block, self._name("loop"), self._name("after"), self._name("%next")
        latch = self._name("latch")
        self._enter(top)
        counter = self.value(f"phi i64 [{start}, %{before}], [{following}, %{latch}]")
        carried = [] if carried is None else carried
        first_line = len(self._lines)
        carried[:] = [self.value(f"phi {kind} [{initial}, %{before}], ") for initial in carried]
        yield counter
        for line, latest in enumerate(carried, first_line):
            self._lines[line] += f"[{latest}, %{latch}]"
        self._enter(latch)
        self.do(f"{following} = add i64 {counter}, {step}")
        self.do(f"br i1 {self.value(f'icmp slt i64 {following}, {stop}')}, label %{top}, label %{after}")
        self._lines.append(f"{after}:")
        self.block = after

    @contextmanager
    def forever(self) -> Iterator[Callable[[str], None]]:
        """An endless loop. It yields a function that leaves the loop if its condition holds."""
        top, after = self._name("loop"), self._name("after")

        def leave(condition: str) -> None:
            self.block = self._name("stay")
            self._lines += [f"br i1 {condition}, label %{after}, label %{self.block}", f"{self.block}:"]

        self._enter(top)
        yield leave
        self._lines += [f"br label %{top}", f"{after}:"]
        self.block = after

    def finish(self) -> None:
        """Return from the function."""
        self.block = self._name("unreached")
        self._lines += ["ret void", f"{self.block}:"]

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        inside, after = self._name("then"), self._name("after")
        self._lines += [f"br i1 {condition}, label %{inside}, label %{after}", f"{inside}:"]
        self.block = inside
        yield
        self._enter(after)

    def function(self, header: str, attributes: str = "") -> str:
        body = "\n".join([*self._stack, *self._lines])
        declarations = "".join(sorted(self._declarations))
        return f"{declarations}define {header} nounwind {attributes} {{\nentry:\n{body}\nret void\n}}\n"

"""The block product on a CPU: vectors run down the rows of a matrix, and the entries of x are broadcast."""

from functools import partial

from quarkstream.devices.cpu.builder import SCALAR, Builder
from quarkstream.devices.cpu.chunks import chunk_module
from quarkstream.devices.cpu.transpose import Transposer, runs
from quarkstream.kernel.ir import F32, Type


def _linear(builder: Builder, *pairs: tuple[str, int | str]) -> str:
    total = "0"
    for index, stride in pairs:
        total = builder.value(f"add i64 {total}, {builder.value(f'mul i64 {index}, {stride}')}")
    return total


def print_pack(lanes: int, kind: Type) -> str:
    """Rearranges strided complex64 matrices to [block, tile of rows, term, width, real or imaginary, row].

    Its numbers are terms, rows, width, the four strides in floats, and a mask for the imaginary parts' sign bit.
    """
    builder, words, stored = Builder(), f"<{lanes} x i32>", f"<{lanes} x {SCALAR[kind]}>"
    value, loop = builder.value, builder.loop
    terms, rows, width, *strides, flip = (
        value(f"load i64, ptr {builder.offset('i64', '%numbers', i)}") for i in range(8)
    )
    tiles, last_row = value(f"udiv i64 {value(f'add i64 {rows}, {lanes - 1}')}, {lanes}"), value(f"sub i64 {rows}, 1")
    flips = ["zeroinitializer", builder.splat("i32", value(f"trunc i64 {flip} to i32"), lanes)]
    with loop("%start", "%stop") as block, loop(0, tiles) as tile, loop(0, terms) as term:
        sources = []
        for lane in range(lanes):  # padding repeats the last row, whose results are dropped
            row = builder.least(_linear(builder, (tile, lanes), (str(lane), 1)), last_row)
            sources.append(builder.offset("i32", "%source", _linear(builder, *zip((block, term, row), strides))))
        first = _linear(builder, (_linear(builder, (block, tiles), (tile, 1)), terms), (term, 1))
        with loop(0, width) as k:
            for part in (0, 1):
                entries, at = "poison", _linear(builder, (k, strides[3]), (str(part), 1))
                for lane, source in enumerate(sources):
                    entry = value(f"load i32, ptr {builder.offset('i32', source, at)}")
                    entries = value(f"insertelement {words} {entries}, i32 {entry}, i32 {lane}")
                entries = value(
                    f"bitcast {words} {value(f'xor {words} {entries}, {flips[part]}')} to <{lanes} x float>"
                )
                entries = entries if kind is F32 else value(f"fptrunc <{lanes} x float> {entries} to {stored}")
                at = _linear(builder, (_linear(builder, (first, width), (k, 1)), 2), (str(part), 1))
                builder.do(f"store {stored} {entries}, ptr {builder.offset(stored, '%packed', at)}, align 2")
    return chunk_module(builder, ["%packed", "%source"], lanes)


def print_block_product(
    lanes: int,
    terms: int,
    rows: int,
    width: int,
    columns: int,
    kind: Type,
    x_type: Type,
    out_type: Type,
    has_addend: bool,
) -> str:
    builder, vector, tiles = Builder(), f"<{lanes} x float>", -(-rows // lanes)
    value = builder.value
    most = 12 if lanes == 16 else 6  # columns whose sums fit the registers
    together = max(count for count in range(1, most + 1) if columns % count == 0)

    linear, stored = partial(_linear, builder), f"<{lanes} x {SCALAR[kind]}>"

    def read(kind: Type, pointer: str, offset: int) -> str:
        number = value(f"load {SCALAR[kind]}, ptr {builder.offset(SCALAR[kind], pointer, offset)}")
        return number if kind is F32 else value(f"fpext half {number} to float")

    def accumulate(sums: list[str], entries: str, x: str) -> None:
        real, imag = (value(f"load {stored}, ptr {builder.offset(stored, entries, part)}, align 2") for part in (0, 1))
        if kind is not F32:
            real, imag = (value(f"fpext {stored} {part} to {vector}") for part in (real, imag))
        for column in range(together):
            for part, factors in enumerate(((real, imag), (imag, real))):
                number = builder.splat("float", read(x_type, x, 2 * column + part), lanes)
                for target, factor in enumerate(factors, 2 * column):
                    factor = value(f"fneg {vector} {factor}") if part and target % 2 == 0 else factor
                    arguments = ((vector, operand) for operand in (factor, number, sums[target]))
                    sums[target] = builder.intrinsic(vector, f"fmuladd.v{lanes}f32", *arguments)

    def write(sums: list[str], first: str, rows_left: str) -> None:
        transposer = Transposer(builder, "float", lanes)
        pieces = {run: transposer.to_pieces(sums[run.start : run.stop]) for run in runs(range(len(sums)), 4)}
        for lane in range(min(lanes, rows)):
            is_present = "true" if rows % lanes == 0 else value(f"icmp sgt i64 {rows_left}, {lane}")
            with builder.when(is_present):
                for run, by_lane in pieces.items():
                    put(by_lane[lane], len(run), value(f"add i64 {first}, {2 * columns * lane + run.start}"))

    def put(numbers: str, count: int, at: str) -> None:
        single, result = f"<{count} x float>", f"<{count} x {SCALAR[out_type]}>"
        if has_addend:
            addend = value(f"load {single}, ptr {builder.offset('float', '%addend', at)}, align 4")
            numbers = value(f"fadd {single} {numbers}, {addend}")
        numbers = numbers if out_type is F32 else value(f"fptrunc {single} {numbers} to {result}")
        builder.do(f"store {result} {numbers}, ptr {builder.offset(SCALAR[out_type], '%out', at)}, align 2")

    loop = builder.loop
    with loop("%start", "%stop") as block, loop(0, tiles) as tile, loop(0, columns, together) as column:
        sums = ["zeroinitializer"] * (2 * together)
        with loop(0, terms, 1, vector, sums) as term:
            pointer = builder.offset("i32", "%index", linear((block, terms), (term, 1)))
            source = value(f"zext i32 {value(f'load i32, ptr {pointer}')} to i64")
            start = linear((block, tiles * terms), (tile, terms), (term, 1))
            entries = builder.offset(f"[{2 * width} x {stored}]", "%matrices", start)
            x = builder.offset(SCALAR[x_type], "%x", linear((source, 2 * width * columns), (column, 2)))
            with loop(0, width, 1, vector, sums) as k:
                row = builder.offset(f"[{2 * columns} x {SCALAR[x_type]}]", x, k)
                accumulate(sums, builder.offset(f"[2 x {stored}]", entries, k), row)
        first = linear((block, 2 * rows * columns), (tile, 2 * lanes * columns), (column, 2))
        write(sums, first, value(f"sub i64 {rows}, {linear((tile, lanes))}"))
    pointers = ["%matrices", "%index", "%x", "%out", "%addend"]
    return chunk_module(builder, pointers, lanes)

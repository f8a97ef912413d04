"""The entry point of a CPU kernel, which works on one chunk of its range, and the adding up of the chunks' sums."""

from quarkstream.devices.cpu.builder import Builder


def chunk_module(body: Builder, pointers: list[str], width: int, partial_sums: int = 0) -> str:
    """`void run(i64* arguments, i64 chunk)`, around a `body` that works from %start to %stop and fills %sums.

    The range has one or more equal parts, whose chunks take turns. The arguments are its start, the number of parts,
    their length, the chunk size, the chunks' partial sums, the `pointers`, and any %numbers.
    """
    parameters = "".join(f", ptr noalias {pointer}" for pointer in ["%sums", "%numbers", *pointers])
    header = f"internal void @chunk(i64 %start, i64 %stop{parameters})"
    builder, kinds = Builder(), ["i64"] * 4 + ["ptr"] * (1 + len(pointers))
    start, parts, length, size, partials, *arrays = (
        builder.value(f"load {kind}, ptr {builder.offset('i64', '%arguments', index)}")
        for index, kind in enumerate(kinds)
    )
    value = builder.value
    start = value(f"add i64 {start}, {value(f'mul i64 {length}, ' + value(f'urem i64 %chunk, {parts}'))}")
    first = value(f"add i64 {start}, {value(f'mul i64 {size}, ' + value(f'udiv i64 %chunk, {parts}'))}")
    last = builder.least(value(f"add i64 {first}, {size}"), value(f"add i64 {start}, {length}"))
    sums = builder.offset(f"[{partial_sums} x double]", partials, "%chunk")
    rest = "".join(f", ptr {pointer}" for pointer in [sums, builder.offset("i64", "%arguments", len(kinds)), *arrays])
    builder.do(f"call void @chunk(i64 {first}, i64 {last}{rest})")
    entry = builder.function("void @run(ptr %arguments, i64 %chunk)")
    return body.function(header, f'"min-legal-vector-width"="{64 * width}"') + entry


def print_totals() -> str:
    """Adds up partial sums [chunk, total], in the order of the chunks.

    The arguments are the partial sums, the numbers of chunks and of totals, and an address for each total.
    """
    builder = Builder()
    value = builder.value
    partials, chunks, totals = (
        value(f"load {kind}, ptr {builder.offset('i64', '%arguments', index)}")
        for index, kind in enumerate(("ptr", "i64", "i64"))
    )
    with builder.loop(0, totals) as index:
        total = ["0.0"]
        with builder.loop(index, value(f"mul i64 {chunks}, {totals}"), totals, "double", total) as at:
            term = value(f"load double, ptr {builder.offset('double', partials, at)}")
            total[0] = value(f"fadd double {total[0]}, {term}")
        target = value(f"load ptr, ptr {builder.offset('i64', '%arguments', value(f'add i64 {index}, 3'))}")
        builder.do(f"store double {total[0]}, ptr {target}")
    return builder.function("void @run(ptr %arguments, i64 %chunk)")

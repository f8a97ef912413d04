"""Asks the L2 cache early for what all columns of a stencil share: its links, site terms and neighbour tables.

Otherwise each direction of a hop would wait for memory in turn. With one column, they are most of the traffic and
there is nothing to gain.
"""

from quarkstream.kernel.trace import Trace

_AHEAD = 1024  # sites; further on, what is fetched crowds the neighbours out
_TILE, _SECTOR = 32, 8  # in sites


def prefetches(trace: Trace) -> str:
    if trace.columns == 1 or not trace.displacements:
        return ""
    tiles = []
    for access, loads in trace.loads.items():
        storage = trace.storages[access.slot]
        layout = storage.layout
        is_whole_tile = layout.tile == _TILE and len(loads) * _TILE == layout.tile_stride and storage.alignment == 16
        if access.site.op == "site" and storage.columns == 1 and is_whole_tile:
            start = f"array{access.slot} + (site + {_AHEAD}) / {_TILE}u * {layout.tile_stride}ull"
            size = layout.tile_stride * storage.type.bytes
            tiles.append(f'asm volatile("cp.async.bulk.prefetch.L2.global [%0], {size};" :: "l"({start}));')
    tables = [
        f'asm volatile("prefetch.global.L2 [%0];" :: "l"(table{index} + site + {2 * _AHEAD}));'
        for index in range(len(trace.displacements))
    ]
    return f"""#if __CUDA_ARCH__ >= 900
if (group == 0 && offset + {2 * _AHEAD} < count) {{
if (site % {_TILE} == 0) {{ {" ".join(tiles)} }}
if (site % {_SECTOR} == 0) {{ {" ".join(tables)} }}
}}
#endif"""

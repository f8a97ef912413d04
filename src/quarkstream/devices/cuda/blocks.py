"""The block product on tensor cores, with 16-bit operands and 32-bit sums.

A 16x8 complex tile of a matrix is the 16x16 real operand of one mma instruction. Four complex columns of x are its
eight real ones: (re, -im) makes the real parts of the result, and (im, re) the imaginary parts.

A rough matrix is stored in 8 bits: of an eighth of each entry, the sign, the four low bits of the 16-bit exponent, and
three bits of mantissa.
"""

from functools import cache
from typing import NamedTuple

from quarkstream.devices.blocks import BlockMatrices
from quarkstream.devices.buffer import Buffer
from quarkstream.devices.cuda.prelude import HALF
from quarkstream.kernel.ir import F16, F32, Type

_SHARED_BYTES = 40_000
_MANY_BLOCKS = 2048  # so many fill a card with one warp each


def fragments(blocks: int, terms: int, rows: int, width: int) -> int:
    """The pieces of packed matrices, each of four entries: [block, tile of rows, tile of term and width, lane]."""
    return blocks * -(-rows // 16) * terms * width // 8 * 32


_COMPLEX = """
INLINE half2 rounded(half2 z) { return z; }
INLINE half2 rounded(float2 z) { return join(narrow(z.x), narrow(z.y)); }
"""

_FRAGMENTS = {
    False: """
typedef uint4 Fragment;
constexpr float SCALE = 1;
INLINE Fragment stored(uint4 a) { return a; }
INLINE uint4 operands(Fragment a) { return a; }
""",
    True: """
typedef uint2 Fragment;
constexpr float SCALE = 8;
INLINE unsigned high_bytes(half2 z) {
  z = hmul(z, rounded(make_float2(1 / SCALE, 1 / SCALE)));
  return z & 0x80008000u | (__vminu2((z & 0x7fff7fffu) + 0x00400040u, 0x3f803f80u) & 0x3f803f80u) << 1;
}
INLINE half2 from_high_bytes(unsigned word) { return word & 0x80008000u | word >> 1 & 0x3f803f80u; }
INLINE Fragment stored(uint4 a) {
  return make_uint2(high_bytes(a.x) | high_bytes(a.y) >> 8, high_bytes(a.z) | high_bytes(a.w) >> 8);
}
INLINE uint4 operands(Fragment a) {
  return make_uint4(from_high_bytes(a.x), from_high_bytes(a.x << 8), from_high_bytes(a.y), from_high_bytes(a.y << 8));
}
""",
}

_PACK = r"""
typedef long long Index;
extern "C" __global__ void pack(Fragment* packed, const Entry* matrices, unsigned flip, Index count, Index terms,
    Index rows, Index width, Index block_stride, Index term_stride, Index row_stride, Index stride) {
  const Index i = (Index)blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const unsigned lane = i % 32, fragment = i / 32, steps = terms * width / 8, tiles = (rows + 15) / 16;
  const unsigned k = fragment % steps * 8 + lane % 4, row = fragment / steps % tiles * 16 + lane / 4;
  matrices += fragment / steps / tiles * block_stride + k / (unsigned)width * term_stride;
  auto entry = [&](unsigned down, unsigned across) {
    if (row + down >= rows) return 0u;
    return rounded(matrices[(row + down) * row_stride + (k % (unsigned)width + across) * stride]) ^ flip;
  };
  packed[i] = stored(make_uint4(entry(0, 0), entry(8, 0), entry(0, 4), entry(8, 4)));
}
"""

_MMA = r"""
INLINE void mma(float (&c)[4], const uint4& a, half2 b0, half2 b1) {
#if __CUDA_ARCH__ >= 800 && !defined(NO_TENSOR_CORES)
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  const unsigned lane = threadIdx.x % 32, rows[2][2] = {{a.x, a.z}, {a.y, a.w}}, b[2] = {b0, b1};
#pragma unroll 1
  for (int t = 0; t < 4; t++)
    for (int i = 0; i < 8; i++) {
      const half2 u = __shfl_sync(~0u, rows[i / 2 % 2][i / 4], lane / 4 * 4 + t);
      const half2 v = __shfl_sync(~0u, b[i / 4], (lane % 4 * 2 + i % 2) * 4 + t);
      c[i % 4] += widen(part0(u)) * widen(part0(v)) + widen(part1(u)) * widen(part1(v));
    }
#endif
}
INLINE half2 operand(half2 z, bool imaginary) { return imaginary ? __byte_perm(z, 0, 0x1032) : z ^ 0x80000000u; }
INLINE void put(half2* out, float2 z) { *out = rounded(z); }
INLINE void put(float2* out, float2 z) { *out = z; }
"""

_PRODUCT = r"""
extern "C" __global__ void __launch_bounds__(32 * SPLIT * JOBS_TOGETHER) product(unsigned jobs,
    const Fragment* __restrict__ matrices, const unsigned* __restrict__ index, const X* __restrict__ x, Out* out,
    const float2* addend) {
  constexpr unsigned STEPS = TERMS * WIDTH / 8, EACH = (STEPS + SPLIT - 1) / SPLIT, TILES = (ROWS + 15) / 16;
  const unsigned lane = threadIdx.x % 32, part = threadIdx.x / 32 % SPLIT;
  const unsigned job = blockIdx.x * JOBS_TOGETHER + threadIdx.x / 32 / SPLIT;
  if (job >= jobs) return;
  const unsigned block = job / JOBS_PER_BLOCK, tile = job % (TILES / ROW_TILES) * ROW_TILES;
  const unsigned first_column = job % JOBS_PER_BLOCK / (TILES / ROW_TILES) * COLUMN_TILES * 4;
  matrices += ((size_t)block * TILES + tile) * STEPS * 32 + lane;
  float sums[ROW_TILES][COLUMN_TILES][4] = {};
#pragma unroll (EACH <= 12 ? EACH : 6)
  for (unsigned i = 0; i < EACH; i++) {
    const unsigned step = part * EACH + i;
    if (STEPS % SPLIT && step >= STEPS) break;
    uint4 a[ROW_TILES];
    for (int m = 0; m < ROW_TILES; m++) a[m] = operands(__ldcs(matrices + (m * STEPS + step) * 32));
    const size_t row = (size_t)index[block * TERMS + step / (WIDTH / 8)] * WIDTH + step % (WIDTH / 8) * 8 + lane % 4;
#pragma unroll
    for (int n = 0; n < COLUMN_TILES; n++) {
      const X* entry = x + row * COLUMNS + min(first_column + 4 * n + lane / 8, COLUMNS - 1);
      const half2 b0 = operand(rounded(entry[0]), lane & 4), b1 = operand(rounded(entry[4 * COLUMNS]), lane & 4);
      for (int m = 0; m < ROW_TILES; m++) mma(sums[m][n], a[m], b0, b1);
    }
  }
  constexpr int RESULTS = ROW_TILES * COLUMN_TILES * 2;
  auto own = [&](int r) { const float* c = sums[r / 2 / COLUMN_TILES][r / 2 % COLUMN_TILES] + r % 2 * 2;
    return make_float2(c[0] * SCALE, c[1] * SCALE); };
  auto finish = [&](int r, float2 z) {
    const unsigned row = (tile + r / 2 / COLUMN_TILES) * 16 + r % 2 * 8 + lane / 4;
    const unsigned column = first_column + r / 2 % COLUMN_TILES * 4 + lane % 4;
    if (row >= ROWS || column >= COLUMNS) return;
    const size_t at = ((size_t)block * ROWS + row) * COLUMNS + column;
    if (HAS_ADDEND) { z.x += addend[at].x; z.y += addend[at].y; }
    put(out + at, z);
  };
#if SPLIT == 1
#pragma unroll
  for (int r = 0; r < RESULTS; r++) finish(r, own(r));
#else
  __shared__ float2 shared[SPLIT][RESULTS][32];
#pragma unroll
  for (int r = 0; r < RESULTS; r++) shared[part][r][lane] = own(r);
  __syncthreads();
  for (int r = part; r < RESULTS; r += SPLIT) {
    float2 z = shared[0][r][lane];
    for (int p = 1; p < SPLIT; p++) { z.x += shared[p][r][lane].x; z.y += shared[p][r][lane].y; }
    finish(r, z);
  }
#endif
}
"""


def print_pack(from_half: bool, rough: bool = False) -> str:
    return f"#define Entry {'half2' if from_half else 'float2'}\n{HALF}{_COMPLEX}{_FRAGMENTS[rough]}{_PACK}"


class Plan(NamedTuple):
    """A job is `row_tiles` by `column_tiles` of one block's result. `split` warps share its sum."""

    terms: int
    rows: int
    width: int
    columns: int
    row_tiles: int
    column_tiles: int
    split: int
    jobs_per_block: int
    jobs_together: int  # in one thread block

    @property
    def threads(self) -> int:
        return 32 * self.split * self.jobs_together


@cache
def plan_product(
    terms: int, rows: int, width: int, columns: int, many_blocks: bool = False, x_type: Type = F32
) -> Plan:
    tiles, steps = -(-rows // 16), terms * width // 8
    row_tiles = max(count for count in (1, 2, 3) if tiles % count == 0)
    passes = -(-columns // 24)
    column_tiles = -(-columns // (4 * passes))
    # Short sums hide the latency of few blocks. Among many, a warp loses only the time to round x.
    each = 6 if not many_blocks else steps if x_type is F16 else 12
    split = max(min(steps // each, 16, _SHARED_BYTES // (512 * row_tiles * column_tiles)), 1)
    jobs = tiles // row_tiles * passes
    return Plan(terms, rows, width, columns, row_tiles, column_tiles, split, jobs, 4 if split == 1 else 1)


@cache
def print_product(plan: Plan, x_type: Type, out_type: Type, has_addend: bool, rough: bool = False) -> str:
    constants = {name.upper(): value for name, value in plan._asdict().items()} | {"HAS_ADDEND": int(has_addend)}
    constants |= {name: "half2" if kind is F16 else "float2" for name, kind in (("X", x_type), ("Out", out_type))}
    defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    return defines + HALF + _COMPLEX + _FRAGMENTS[rough] + _MMA + _PRODUCT


def product_for(matrices: BlockMatrices, out: Buffer, x: Buffer, addend: Buffer | None) -> tuple[Plan, str]:
    """The plan and the source of one product."""
    sizes = (matrices.terms, matrices.rows, matrices.width, x.columns)
    plan = plan_product(*sizes, matrices.blocks >= _MANY_BLOCKS, x.precision)
    return plan, print_product(plan, x.precision, out.precision, addend is not None, matrices.rough)

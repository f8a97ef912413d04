// As much of CUDA as our printed kernels use, for a C++ compiler. A block's threads are coroutines that take turns.
#include <ucontext.h>

#define __CUDA_ARCH__ 700  // before prefetches and tensor cores
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

#define MATH(name) extern "C" double name(double); extern "C" float name##f(float);
MATH(sqrt) MATH(exp) MATH(log) MATH(sin) MATH(cos) MATH(acos) MATH(fabs) MATH(floor)
extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);

#define VECTORS(name, T) \
  struct name##2 { T x, y; }; static name##2 make_##name##2(T x, T y) { return {x, y}; } \
  struct name##4 { T x, y, z, w; }; static name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(uint, unsigned) VECTORS(float, float) VECTORS(double, double)

template <class To, class From> static To bits(From from) { return __builtin_bit_cast(To, from); }
#define __longlong_as_double bits<double, long long>
#define __float_as_uint bits<unsigned, float>
#define __uint_as_float bits<float, unsigned>
#define __ldg(pointer) (*(pointer))
#define __ldcs(pointer) (*(pointer))
#define __stcs(pointer, ...) (*(pointer) = __VA_ARGS__)
static unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
static unsigned __vminu2(unsigned a, unsigned b) { return min(a >> 16, b >> 16) << 16 | min(a & 0xffff, b & 0xffff); }
static unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (((size_t)high << 32 | low) >> 8 * (choice >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

// Inline PTX arrives as ptx(text, outputs..., inputs...). Unknown text gives NaN.
typedef unsigned short Half;
#define IS(known) !__builtin_strcmp(text, known)
static double from_half(Half h) { return bits<_Float16>(h); }
static Half to_half(double value) { return bits<Half>((_Float16)value); }
static Half half_operation(const char* text, double a, double b, double c) {
  return to_half(IS("fma.rn.f16x2 %0, %1, %2, %3;") ? a * b + c : IS("mul.f16x2 %0, %1, %2;") ? a * b
    : IS("add.f16x2 %0, %1, %2;") ? a + b : IS("sub.f16x2 %0, %1, %2;") ? a - b : IS("neg.f16x2 %0, %1;") ? -a
    : __builtin_nan(""));
}
static void ptx(const char* text, unsigned& r, unsigned a, unsigned b = 0, unsigned c = 0) {
  auto part = [&](int at) { return half_operation(text, from_half(a >> at), from_half(b >> at), from_half(c >> at)); };
  r = (unsigned)part(16) << 16 | part(0);
}
static void ptx(const char* text, Half& l, Half& h, unsigned a) {
  l = IS("mov.b32 {%0, %1}, %2;") ? a : ~0u, h = a >> 16;
}
static void ptx(const char* text, unsigned& r, Half l, Half h) {
  r = IS("mov.b32 %0, {%1, %2};") ? (unsigned)h << 16 | l : ~0u;
}
static void ptx(const char* text, float& r, Half a) { r = from_half(IS("cvt.f32.f16 %0, %1;") ? a : ~0u); }
static void ptx(const char* text, Half& r, float a) { r = IS("cvt.rn.f16.f32 %0, %1;") ? to_half(a) : ~0u; }

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
enum State { READY, AT_BARRIER, DONE };
static struct { ucontext_t context; State state; unsigned shuffles; double offered[2]; } threads_[1024];
static ucontext_t scheduler;
static void (*kernel_)(size_t*);
static size_t* arguments_;

static void pause_thread(State state) {
  threads_[threadIdx.x].state = state;
  swapcontext(&threads_[threadIdx.x].context, &scheduler);
}
static void __syncthreads() { pause_thread(AT_BARRIER); }
template <class T> static T __shfl_sync(unsigned, T value, unsigned lane) {
  const unsigned turn = threads_[threadIdx.x].shuffles++ % 2;
  threads_[threadIdx.x].offered[turn] = value;
  pause_thread(READY);
  return lane < 32 ? threads_[threadIdx.x / 32 * 32 + lane].offered[turn] : value;
}
#define __shfl_down_sync(mask, value, distance) __shfl_sync(mask, value, threadIdx.x % 32 + distance)

static void run_block(char* stacks, size_t stack_size) {
  for (unsigned i = 0; i < blockDim.x; i++) {
    threads_[i] = {};
    getcontext(&threads_[i].context);
    threads_[i].context.uc_stack = {.ss_sp = stacks + i * stack_size, .ss_size = stack_size};
    makecontext(&threads_[i].context, [] { kernel_(arguments_); pause_thread(DONE); }, 0);
  }
  for (bool any_waits = true; any_waits;) {
    for (unsigned warp = 0; warp < blockDim.x; warp += 32)  // each goes as far as it can, so a missing barrier shows
      for (bool any_ran = true; any_ran;) {
        any_ran = false;
        for (threadIdx.x = warp; threadIdx.x < min(warp + 32, blockDim.x); threadIdx.x++)
          if (threads_[threadIdx.x].state == READY)
            any_ran = true, swapcontext(&scheduler, &threads_[threadIdx.x].context);
      }
    any_waits = false;
    for (auto& thread : threads_)
      if (thread.state == AT_BARRIER) any_waits = true, thread.state = READY;
  }
}

extern "C" void launch(void (*kernel)(size_t*), unsigned grid, unsigned threads, size_t* arguments, char* stacks,
    size_t stack_size) {
  kernel_ = kernel, arguments_ = arguments, gridDim.x = grid, blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < grid; blockIdx.x++) run_block(stacks, stack_size);
}

// Each argument has eight bytes, and the kernel's own parameter types say how to read them.
template <class... Done> static void call(auto kernel, void (*)(), size_t*, Done... done) { kernel(done...); }
template <class Next, class... Rest, class... Done>
static void call(auto kernel, void (*)(Next, Rest...), size_t* words, Done... done) {
  call(kernel, (void (*)(Rest...))0, words + 1, done..., *(Next*)words);
}

// The host's stand-in for cuda/hardware.cuh and for the CUDA built-ins that kernels use. It is included
// first, and takes that file's include guard. Threads are fibers: see scheduler.cpp.

#define FALTUNG_HARDWARE_CUH

#define __device__
#define __global__
#define __host__
#define __constant__
#define __shared__ static
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define DEVICE inline
#define OUT_OF_LINE inline

#include "scheduler.h"

// ---- cuda/hardware.cuh ----

template <class Layout>
Layout& shared_memory() {
  return *static_cast<Layout*>(twin::shared);
}

template <bool bypass_l1 = false, class T>
void copy_async(T* shared, const T* global, bool wanted = true) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16);
  if (wanted) twin::defer_copy(shared, global, sizeof(T));
}

inline void commit_copies() { twin::commit_copies(); }

template <int pending = 0>
void await_copies() {
  twin::await_copies(pending);
}

template <class T>
T opaque(T value) {
  return value;
}
inline void issue_loads() {}
template <class To>
To round_and_saturate(float value) {
  constexpr float size = 1 << 8 * sizeof(To), low = To(-1) < 0 ? -size / 2 : 0;
  return value != value ? 0 : __builtin_fminf(__builtin_fmaxf(__builtin_rintf(value), low), low + size - 1);
}

template <class Real>
Real rounded_product(Real a, Real b) {
  return a * b;
}

template <class Real>
Real quotient(Real a, Real b) {
  return a / b;
}

inline float maximum_or_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float minimum_or_nan(float a, float b) { return a < b || a != a ? a : b; }

inline float rough_reciprocal(float value) { return 1 / value * (1 - 0x1p-24f); }

template <class Real>
Real rough_sqrt(Real value) {
  return __builtin_sqrt(value);
}

inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(float value) {
  return __builtin_bit_cast(unsigned short, _Float16(value));
}

// ---- Threads together ----

inline void __syncthreads() { twin::block_barrier(false); }
inline int __syncthreads_or(int vote) { return twin::block_barrier(vote); }
inline void __syncwarp(unsigned = ~0u) { twin::warp_exchange(0); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  __builtin_memcpy(&value, twin::warp_exchange(bits) + lane % 32, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, twin::lane() ^ distance);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, twin::lane() + (twin::lane() + distance < 32 ? distance : 0));
}

inline unsigned __ballot_sync(unsigned, int vote) { return twin::ballot(vote); }

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }

inline unsigned union_of_lanes(unsigned word) {
  for (int distance = 1; distance < 32; distance *= 2) word |= __shfl_xor_sync(~0u, word, distance);
  return word;
}

template <class T>
T atomicAdd(T* target, T value) {
  const T before = *target;
  *target += value;
  return before;
}

template <class T>
void atomicOr(T* target, T value) {
  *target |= value;
}
inline void atomicAnd(unsigned* target, unsigned value) { *target &= value; }
inline void atomicMax(int* target, int value) { *target = value > *target ? value : *target; }

// ---- Memory ----

struct alignas(16) float4 {
  float x, y, z, w;
};

template <class T>
T __ldg(const T* source) {
  return *source;
}

template <class T>
void __stcs(T* target, T value) {
  *target = value;
}

// ---- Arithmetic ----

#define TWIN_UNARY(name)                                                \
  inline float name(float value) { return __builtin_##name##f(value); } \
  inline double name(double value) { return __builtin_##name(value); }
#define TWIN_BINARY(name)                                                   \
  inline float name(float a, float b) { return __builtin_##name##f(a, b); } \
  inline double name(double a, double b) { return __builtin_##name(a, b); }

namespace twin::math {
TWIN_UNARY(acos)
TWIN_UNARY(acosh)
TWIN_UNARY(asin)
TWIN_UNARY(asinh)
TWIN_UNARY(atan)
TWIN_UNARY(atanh)
TWIN_UNARY(cbrt)
TWIN_UNARY(ceil)
TWIN_UNARY(cos)
TWIN_UNARY(cosh)
TWIN_UNARY(exp)
TWIN_UNARY(exp2)
TWIN_UNARY(expm1)
TWIN_UNARY(fabs)
TWIN_UNARY(floor)
TWIN_UNARY(log)
TWIN_UNARY(log10)
TWIN_UNARY(log1p)
TWIN_UNARY(log2)
TWIN_UNARY(rint)
TWIN_UNARY(sin)
TWIN_UNARY(sinh)
TWIN_UNARY(sqrt)
TWIN_UNARY(tan)
TWIN_UNARY(tanh)
TWIN_UNARY(trunc)
TWIN_BINARY(atan2)
TWIN_BINARY(copysign)
TWIN_BINARY(fmax)
TWIN_BINARY(fmin)
TWIN_BINARY(fmod)
TWIN_BINARY(hypot)
TWIN_BINARY(pow)
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
}  // namespace twin::math
using namespace twin::math;

inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(unsigned long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int n = 0; n < 4; ++n)
    result |= ((1ull * high << 32 | low) >> 8 * (selector >> 4 * n & 7) & 0xff) << 8 * n;
  return result;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (1ull * high << 32 | low) >> shift % 32;
}

inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

// ---- Launching ----

namespace twin {
// Calls a kernel with the arguments that a driver would pass, after checking that their sizes are its own.
template <class... Parameters>
void call(void (*kernel)(Parameters...)) {
  if (argument_count != sizeof...(Parameters)) fail("wrong number of kernel arguments");
  [&]<unsigned long... n>(Indices<n...>) {
    if (((argument_sizes[n] != sizeof(Parameters)) || ...)) fail("a kernel argument has the wrong size");
    kernel(*static_cast<Parameters*>(arguments[n])...);
  }(Indices<__integer_pack(sizeof...(Parameters))...>{});
}
}  // namespace twin

// ---- cuda/hardware.cuh, for the tensor cores ----

template <class T>
void copy_async_or_zero(T* shared, const T* global, bool wanted) {
  static constexpr T zero = {};
  copy_async(shared, wanted ? global : &zero);
}

template <bool is_bfloat>
unsigned round_to_pair(float first, float second) {
  const auto rounded = [](float value) -> unsigned {
    const unsigned bits = __float_as_uint(value);
    return !is_bfloat       ? float_to_half(value)
           : value != value ? 0x7fff
                            : bits + 0x7fff + (bits >> 16 & 1) >> 16;
  };
  return rounded(first) | rounded(second) << 16;
}

inline unsigned subtract_pairs(unsigned a, unsigned b) {
  return round_to_pair<false>(half_to_float(a) - half_to_float(b),
                              half_to_float(a >> 16) - half_to_float(b >> 16));
}

template <int count>
void load_matrices(unsigned* pairs, const unsigned short* row) {
  const unsigned long long* rows = twin::warp_exchange(reinterpret_cast<unsigned long long>(row));
  for (int matrix = 0; matrix < count; ++matrix) {
    const unsigned long long address = rows[8 * matrix + twin::lane() / 4];
    if (address % 16) twin::fail("a misaligned row of a matrix");
    pairs[matrix] = reinterpret_cast<const unsigned*>(address)[twin::lane() % 4];
  }
}

template <bool is_bfloat, int inner>
void multiply_matrices(float* c, const unsigned* a, const unsigned* b) {
  for (int k = 0; k < inner / 8; ++k) twin::multiply_matrices(c, a + 2 * k, b[k], is_bfloat);
}

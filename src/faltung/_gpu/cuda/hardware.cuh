// Everything that is particular to the hardware. The tests replace this one file with a twin for the host,
// and compile the same kernels against it.

#ifndef FALTUNG_HARDWARE_CUH
#define FALTUNG_HARDWARE_CUH

#define DEVICE __device__ __forceinline__
#define OUT_OF_LINE __device__ __noinline__

// The block's dynamic shared memory, which a kernel lays out as one struct.
template <class Layout>
DEVICE Layout& shared_memory() {
  extern __shared__ __align__(16) unsigned char dynamic_shared[];
  return *reinterpret_cast<Layout*>(dynamic_shared);
}

// Starts a copy of 4, 8 or 16 bytes from global to shared memory that takes no register while in flight. As a
// branch around the copy, `wanted` would make the compiler work both addresses out anew inside each.
template <bool bypass_l1 = false, class T>
DEVICE void copy_async(T* shared, const T* global, bool wanted = true) {
#if __CUDA_ARCH__ >= 800
  const unsigned target = __cvta_generic_to_shared(shared);
  if constexpr (bypass_l1 && sizeof(T) == 16) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }"
                 :
                 : "r"(target), "l"(global), "r"(int(wanted)));
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], %3; }"
                 :
                 : "r"(target), "l"(global), "r"(int(wanted)), "n"(sizeof(T)));
  }
#else
  if (wanted) *shared = *global;
#endif
}

// Closes this thread's current group of copies.
DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most `pending` of this thread's groups are in flight. Other threads need a barrier as well.
template <int pending = 0>
DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
}

// Of a whole warp.
DEVICE unsigned union_of_lanes(unsigned word) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(~0u, word);
#else
  for (int distance = 1; distance < 32; distance *= 2) word |= __shfl_xor_sync(~0u, word, distance);
  return word;
#endif
}

// The same value, unknown to the optimiser: what derives from it is computed again, not held in registers.
DEVICE int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

DEVICE long long opaque(long long value) {
  asm volatile("" : "+l"(value));
  return value;
}

// For an address in global memory: an offset from it then costs one instruction, and not its whole sum again.
template <class T>
DEVICE T* opaque(T* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

// The loads before this are issued before anything after it. ptxas would move each narrow load down to its
// use, and so wait for them one by one. The whole warp must come here.
DEVICE void issue_loads() { __syncwarp(); }

// Rounds half to even and saturates, in one instruction, to an 8- or 16-bit integer. NaN gives 0.
template <class To>
DEVICE To round_and_saturate(float value) {
  int result;
  if constexpr (sizeof(To) == 1 && To(-1) < 0) asm("cvt.rni.s8.f32 %0, %1;" : "=r"(result) : "f"(value));
  if constexpr (sizeof(To) == 1 && To(-1) > 0) asm("cvt.rni.u8.f32 %0, %1;" : "=r"(result) : "f"(value));
  if constexpr (sizeof(To) == 2 && To(-1) < 0) asm("cvt.rni.s16.f32 %0, %1;" : "=r"(result) : "f"(value));
  if constexpr (sizeof(To) == 2 && To(-1) > 0) asm("cvt.rni.u16.f32 %0, %1;" : "=r"(result) : "f"(value));
  return To(result);
}

// a * b, which the compiler may not fuse with a later addition.
DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
DEVICE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

// a / b, for float within two units of rounding and at a quarter of the instructions.
DEVICE float quotient(float a, float b) { return __fdividef(a, b); }
DEVICE double quotient(double a, double b) { return a / b; }

// Within a unit of rounding, in one instruction, where both the value and its reciprocal are normal.
DEVICE float rough_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// NaN if either is. From Ampere on, that is one instruction, where comparing and selecting take three.
DEVICE float maximum_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

DEVICE float minimum_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a < b || a != a ? a : b;
#endif
}

// A square root good enough for a threshold; for float, one instruction.
DEVICE float rough_sqrt(float value) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

DEVICE double rough_sqrt(double value) { return sqrt(value); }

DEVICE float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// As `copy_async`, but what is not `wanted` becomes zero, and its address is not read.
template <class T>
DEVICE void copy_async_or_zero(T* shared, const T* global, bool wanted) {
#if __CUDA_ARCH__ >= 800
  const unsigned target = __cvta_generic_to_shared(shared), bytes = wanted ? sizeof(T) : 0;
  if constexpr (sizeof(T) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(target), "l"(global), "r"(bytes));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
                 :
                 : "r"(target), "l"(global), "r"(bytes), "n"(sizeof(T)));
  }
#else
  *shared = wanted ? *global : T{};
#endif
}

// ---- Tensor cores. A pair is two 16-bit floats in one register, the first in its low half. ----

template <bool is_bfloat>
DEVICE unsigned round_to_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  if constexpr (is_bfloat) asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  if constexpr (!is_bfloat) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
#else
  static_assert(!is_bfloat);
  return __byte_perm(float_to_half(first), float_to_half(second), 0x5410);
#endif
}

// Of float16.
DEVICE unsigned subtract_pairs(unsigned a, unsigned b) {
  asm("sub.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// Reads 2 or 4 matrices of 8x8 from shared memory. Lane 8m + r points to row r of matrix m, and lane 4r + c
// receives pair c of row r of each. The whole warp must come here.
template <int count>
DEVICE void load_matrices(unsigned* pairs, const unsigned short* row) {
  const unsigned address = __cvta_generic_to_shared(row);
  if constexpr (count == 4) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(pairs[0]), "=r"(pairs[1])
                 : "r"(address));
  }
}

// c += a b, where c is 16x8 and the inner dimension is 8 or 16. The whole warp must come here.
// Lane 4r + p holds
//
//     a[2k + h]   pair 4k + p of row 8h + r
//     b[k]        pair 4k + p of column r
//     c[2h + i]   element 2p + i of row 8h + r
//
// Products are exact. They and c are cut to 25 or 26 bits of the largest, and their sum is truncated too.
template <bool is_bfloat, int inner>
DEVICE void multiply_matrices(float* c, const unsigned* a, const unsigned* b) {
#define FALTUNG_MMA(shape, type, operands, ...)                                                           \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, " operands \
               ", {%0, %1, %2, %3};"                                                                      \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                           \
               : __VA_ARGS__)
#define FALTUNG_MMA_8(type) FALTUNG_MMA("m16n8k8", type, "{%4, %5}, {%6}", "r"(a[0]), "r"(a[1]), "r"(b[0]))
#define FALTUNG_MMA_16(type)                                                                              \
  FALTUNG_MMA("m16n8k16", type, "{%4, %5, %6, %7}, {%8, %9}", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), \
              "r"(b[0]), "r"(b[1]))
  if constexpr (inner == 8) {
    if constexpr (is_bfloat) FALTUNG_MMA_8("bf16");
    if constexpr (!is_bfloat) FALTUNG_MMA_8("f16");
  } else {
#if __CUDA_ARCH__ >= 800
    if constexpr (is_bfloat) FALTUNG_MMA_16("bf16");
    if constexpr (!is_bfloat) FALTUNG_MMA_16("f16");
#else
    multiply_matrices<is_bfloat, 8>(c, a, b);
    multiply_matrices<is_bfloat, 8>(c, a + 2, b + 1);
#endif
  }
}

#endif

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

#endif

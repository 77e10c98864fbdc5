// Element types and their arithmetic. NVRTC has no standard library, so the few traits we need are here too.

#pragma once

#include "hardware.cuh"

using int8 = signed char;
using uint8 = unsigned char;
using int16 = short;
using uint16 = unsigned short;
using int32 = int;
using uint32 = unsigned;
using int64 = long long;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

struct float16 {
  uint16 bits;
};

struct bfloat16 {
  uint16 bits;
};

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};

using complex64 = Complex<float>;
using complex128 = Complex<double>;

// ---- Traits ----

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <bool condition, class Then, class Else>
struct Choose {
  using type = Then;
};
template <class Then, class Else>
struct Choose<false, Then, Else> {
  using type = Else;
};
template <bool condition, class Then, class Else>
using Either = typename Choose<condition, Then, Else>::type;

template <class T>
constexpr bool is_complex = is_same<T, complex64> || is_same<T, complex128>;

template <class T>
constexpr bool is_integer = !(is_complex<T> || is_same<T, float> || is_same<T, double> ||
                              is_same<T, float16> || is_same<T, bfloat16>);

template <class T>
using RealOf = Either<is_same<T, complex64>, float, Either<is_same<T, complex128>, double, T>>;

template <class T>
using WideOf = Either<is_complex<T>, complex128, Either<is_integer<T>, int64, double>>;

template <int bytes>
using Unsigned = Either<bytes == 1, uint8, Either<bytes == 2, uint16, Either<bytes == 4, uint32, uint64>>>;

template <int n>
struct Constant {
  static constexpr int value = n;
};

// A loop whose index is known at compile time.
template <int count, class Visit>
DEVICE void repeat(Visit visit) {
  if constexpr (count > 0) {
    repeat<count - 1>(visit);
    visit(Constant<count - 1>{});
  }
}

template <class T>
DEVICE constexpr T least(T a, T b) {
  return b < a ? b : a;
}

template <class T>
DEVICE constexpr T greatest(T a, T b) {
  return a < b ? b : a;
}

template <class T>
DEVICE constexpr T clamp(T value, T low, T high) {
  return least(greatest(value, low), high);
}

DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
DEVICE constexpr int round_up(int a, int multiple) { return ceil_div(a, multiple) * multiple; }

DEVICE constexpr int alignment_of(int bytes) { return least(16, bytes & -bytes); }

// Adjacent elements that move in one instruction.
template <class T, int count>
struct alignas(alignment_of(count * sizeof(T))) Packed {
  T at[count];
};

template <int count, class T>
DEVICE Packed<T, count>& packed(T* first) {
  return *reinterpret_cast<Packed<T, count>*>(first);
}

template <int count, class T>
DEVICE const Packed<T, count>& packed(const T* first) {
  return *reinterpret_cast<const Packed<T, count>*>(first);
}

// The same, kept in whole registers until an element is asked for. Narrow elements of a `Packed` are taken
// apart as soon as they are loaded, which waits for the load and takes a register for each.
template <class T, int count>
class Bits {
 public:
  DEVICE void load(const T* first) { words = packed<count / per_word>(reinterpret_cast<const Word*>(first)); }

  DEVICE auto operator[](int i) const {
    if constexpr (per_word == 1) {
      return words.at[i];
    } else if constexpr (is_same<T, uint8>) {
      return int(__byte_perm(words.at[i / 4], 0, 0x4440 + i % 4));  // an int converts at full rate
    } else {
      const uint32 bits = words.at[i / per_word] >> (i % per_word * 8 * sizeof(T));
      if constexpr (is_integer<T>) {
        return T(Either<sizeof(T) == 1, uint8, uint16>(bits));
      } else {
        return T{uint16(bits)};
      }
    }
  }

 private:
  static constexpr int per_word = sizeof(T) < 4 && count * sizeof(T) >= 4 ? 4 / sizeof(T) : 1;
  using Word = Either<per_word == 1, T, uint32>;
  Packed<Word, count / per_word> words;
};

// ---- Conversion ----

DEVICE uint16 float_to_bfloat(float value) {
  const uint32 bits = __float_as_uint(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class To, class From>
DEVICE To convert(From value) {
  if constexpr (is_same<To, From>) {
    return value;
  } else if constexpr (is_complex<From>) {
    return {RealOf<To>(value.re), RealOf<To>(value.im)};
  } else if constexpr (is_complex<To>) {
    return {convert<RealOf<To>>(value), 0};
  } else if constexpr (is_same<From, float16>) {
    return convert<To>(half_to_float(value.bits));
  } else if constexpr (is_same<From, bfloat16>) {
    return convert<To>(__uint_as_float(uint32(value.bits) << 16));
  } else if constexpr (is_same<To, float16>) {
    return {float_to_half(float(value))};
  } else if constexpr (is_same<To, bfloat16>) {
    return {float_to_bfloat(float(value))};
  } else {
    return To(value);
  }
}

// ---- Arithmetic ----

// weight * sample + sum
DEVICE float multiply_add(float weight, float sample, float sum) { return fmaf(weight, sample, sum); }
DEVICE double multiply_add(double weight, double sample, double sum) { return fma(weight, sample, sum); }
DEVICE int64 multiply_add(int64 weight, int64 sample, int64 sum) { return uint64(weight) * sample + sum; }

template <class T>
DEVICE Complex<T> multiply_add(T weight, Complex<T> sample, Complex<T> sum) {
  return {multiply_add(weight, sample.re, sum.re), multiply_add(weight, sample.im, sum.im)};
}

template <class T>
DEVICE Complex<T> multiply_add(Complex<T> weight, Complex<T> sample, Complex<T> sum) {
  return multiply_add(weight.re, sample, multiply_add(weight.im, Complex<T>{-sample.im, sample.re}, sum));
}

template <class T>
DEVICE Complex<T> operator+(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class T>
DEVICE Complex<T> operator-(Complex<T> a, Complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}

template <class T>
DEVICE Complex<T> operator*(Complex<T> a, T b) {
  return {a.re * b, a.im * b};
}

template <class T>
DEVICE Complex<T> operator/(Complex<T> a, T b) {
  return {a.re / b, a.im / b};
}

template <class T>
DEVICE Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return multiply_add(a.re, b, Complex<T>{-b.im, b.re} * a.im);
}

template <class T>
DEVICE Complex<T> conjugate(Complex<T> a) {
  return {a.re, -a.im};
}

template <class T>
DEVICE bool is_zero(T value) {
  if constexpr (is_complex<T>) {
    return value.re == 0 && value.im == 0;
  } else {
    return value == 0;
  }
}

// Whether adding more can no longer change the value.
template <class T>
DEVICE bool is_nan(T value) {
  if constexpr (is_complex<T>) {
    return is_nan(value.re) && is_nan(value.im);
  } else {
    return value != value;
  }
}

template <class T>
DEVICE bool is_finite(T value) {
  if constexpr (is_complex<T>) {
    return is_finite(value.re) && is_finite(value.im);
  } else {
    return value - value == 0;
  }
}

// A running sum that carries its own rounding error (Knuth's two-sum), so its accuracy does not decay with
// the number of terms.
template <class T>
struct Compensated {
  T sum = {}, error = {};

  DEVICE void add(T term) {
    const T next = sum + term, taken = next - sum;
    error = error + ((sum - (next - taken)) + (term - taken));
    sum = next;
  }

  DEVICE T value() const { return is_finite(error) ? sum + error : sum; }
};

template <class Real>
DEVICE Real infinity() {
  return __uint_as_float(0x7f800000);
}

// 2^32 over the golden ratio. Its multiples, as fractions of 2^32, spread evenly however many are taken.
constexpr uint32 golden_ratio = 0x9e3779b9;

// ---- Across a warp ----

constexpr int warp_size = 32;
constexpr uint32 full_warp_mask = 0xffffffff;

DEVICE uint32 warp_in_grid() { return (blockIdx.x * blockDim.x + threadIdx.x) / warp_size; }
DEVICE uint32 warps_in_grid() { return gridDim.x * blockDim.x / warp_size; }

template <class T>
DEVICE T exchange(T value, int lane_mask) {
  if constexpr (is_complex<T>) {
    return {exchange(value.re, lane_mask), exchange(value.im, lane_mask)};
  } else {
    return __shfl_xor_sync(full_warp_mask, value, lane_mask);
  }
}

template <class T>
DEVICE T from_lane(T value, int lane) {
  if constexpr (is_complex<T>) {
    return {from_lane(value.re, lane), from_lane(value.im, lane)};
  } else {
    return __shfl_sync(full_warp_mask, value, lane & warp_size - 1);
  }
}

// Combines the values of each aligned group of `lanes`. The whole warp must call it.
template <int lanes, class T, class Combine>
DEVICE T reduce_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    value = combine(value, exchange(value, distance));
  return value;
}

template <int lanes = warp_size, class T>
DEVICE T sum_lanes(T value) {
  return reduce_lanes<lanes>(value, [](T a, T b) { return a + b; });
}

template <class Real>
DEVICE Real max_lanes(Real value) {
  return reduce_lanes<warp_size>(value, [](Real a, Real b) { return fmax(a, b); });
}

// The FFT of a tile, as passes over the bits of its linear index.
//
//     index:   [ depth | rows | columns ]        a 128x128 tile, 32 points a thread:
//                                                rrrrr rrccc cccc
//                                                first  2nd  last
//
// A pass takes a run of bits into each thread's registers, transforms them there, and multiplies by twiddles
// if their axis goes on below. So one template serves lines, planes and volumes. Nothing is ever reordered:
// the weights' spectrum comes from the same passes, and the inverse undoes them in turn.

#pragma once

#include "numbers.cuh"

using Real = Config::Real;
using Point = Complex<Real>;

constexpr int thread_bits = Config::thread_bits, points_per_thread = 1 << thread_bits;
constexpr int row_bit = Config::column_bits, depth_bit = row_bit + Config::row_bits,
              tile_bits = Config::tile_bits;
using Points = Point[points_per_thread];

enum Direction { forward, inverse };

// The bits of the axis that `bit` belongs to.
DEVICE constexpr int axis_begin(int bit) {
  return bit >= depth_bit ? depth_bit : bit >= row_bit ? row_bit : 0;
}
DEVICE constexpr int axis_end(int bit) {
  return bit >= depth_bit ? tile_bits : bit >= row_bit ? depth_bit : row_bit;
}

// ---- In registers ----

// cos(pi * n / 16), for n from 0 to 16
DEVICE constexpr Real cosine(int n) {
  constexpr double quadrant[] = {1.0,
                                 0.98078528040323044913,
                                 0.92387953251128675613,
                                 0.83146961230254523708,
                                 0.70710678118654752440,
                                 0.55557023301960222474,
                                 0.38268343236508977173,
                                 0.19509032201612826785,
                                 0.0};
  return n <= 8 ? quadrant[n] : -quadrant[16 - n];
}

// (a, b) becomes (a + wb, a - wb), where w rotates by n/32 of a circle. In general that takes six
// multiply-adds, because a - wb is 2a - (a + wb).
template <Direction direction>
DEVICE void butterfly(Point& a, Point& b, int n) {
  constexpr Real sign = direction == forward ? -1 : 1;
  const Point before = a;
  if (n % 8 == 0) {
    const Point rotated = n == 0 ? b : Point{-sign * b.im, sign * b.re};
    a = before + rotated;
    b = before - rotated;
  } else {
    a = multiply_add(Point{cosine(n), sign * cosine(n < 8 ? 8 - n : n - 8)}, b, before);
    b = multiply_add(Real(2), before, Point{-a.re, -a.im});
  }
}

DEVICE constexpr int reversed(int value, int bits) {
  return ((value & 1) << 4 | (value & 2) << 2 | (value & 4) | (value & 8) >> 2 | (value & 16) >> 4) >>
         (5 - bits);
}

// The DFT of up to 32 points that lie `step` registers apart. Reversing their order only renames registers.
template <Direction direction, int bits, int step>
DEVICE void dft(Point* points) {
  constexpr int size = 1 << bits;
  Point work[size];
#pragma unroll
  for (int i = 0; i < size; ++i) work[i] = points[reversed(i, bits) * step];
#pragma unroll
  for (int level = 0; level < bits; ++level) {
#pragma unroll
    for (int pair = 0; pair < size / 2; ++pair) {
      const int within = pair & ((1 << level) - 1), first = 2 * pair - within;
      butterfly<direction>(work[first], work[first + (1 << level)], within << (4 - level));
    }
  }
#pragma unroll
  for (int i = 0; i < size; ++i) points[i * step] = work[i];
}

// angle^n / n!
DEVICE constexpr double taylor_term(double angle, int n) {
  return n == 0 ? 1 : taylor_term(angle, n - 1) * angle / n;
}

// The terms from the n-th on of the series for cos(angle * t), if n is even, or sin(angle * t), divided by
// t^n. `angle` is `times` 2 pi / `parts`, and `square` is t^2, at most 1.
template <int times, int parts, int n>
DEVICE Real series(Real square) {
  constexpr double angle = 6.28318530717958647693 * times / parts,
                   negligible = sizeof(Real) == 4 ? 0x1p-27 : 0x1p-56;
  constexpr Real term = (n % 4 < 2 ? 1 : -1) * taylor_term(angle, n);
  if constexpr (taylor_term(angle, n + 2) < negligible) {
    return term;
  } else {
    return multiply_add(series<times, parts, n + 2>(square), square, term);
  }
}

// exp(-2 pi i * t * times / parts), for |t| up to 1. A quarter of a circle needs no range reduction and few
// terms: a third of the instructions of sincospi. Over a longer arc the series would not stay accurate.
template <int times, int parts>
DEVICE Point root(Real t) {
  if constexpr (4 * times <= parts) {
    return {series<times, parts, 0>(t * t), -t * series<times, parts, 1>(t * t)};
  } else if constexpr (2 * times == parts) {
    const Point from_middle = root<1, 4>(2 * t - 1);
    return {from_middle.im, -from_middle.re};
  } else {
    const Point halfway = root<times, 2 * parts>(t);
    return halfway * halfway;
  }
}

// Calls visit(k, w^k) for k from 1 up to `count`, where w rotates by `below` / `size` of a circle. As w^k is
// (w^4)^(k/4) * w^(k%4), two roots are computed, and no power is more than a few roundings from one.
template <Direction direction, int size, int count, class Visit>
DEVICE void for_each_twiddle(Real below, Visit visit) {
  Point fine[4], coarse[8];
  fine[1] = root<1, size>(below);
  if constexpr (count > 4) coarse[1] = root<4, size>(below);
#pragma unroll
  for (int k = 1; k < count; ++k) {
    const int units = k % 4, fours = k / 4;
    if (fours == 0 && units > 1) fine[units] = fine[units - 1] * fine[1];
    if (units == 0 && fours > 1) coarse[fours] = coarse[fours / 2] * coarse[fours - fours / 2];
    const Point power = fours == 0 ? fine[units] : units == 0 ? coarse[fours] : coarse[fours] * fine[units];
    visit(k, direction == forward ? power : conjugate(power));
  }
}

// The pass over bits [low, high). A thread holds `groups` sets of `radix` points that
// differ in those bits only.
template <int low, int high>
struct Pass {
  static constexpr int radix = 1 << (high - low), groups = points_per_thread / radix;

  // The index of a thread's point is `own_bits(thread) | slot_bits(slot)`. A warp's groups are adjacent, so
  // after a block's first pass each warp keeps to its own run of points.
  DEVICE static int own_bits(int thread) {
    return spread(thread / warp_size * warp_size * groups + thread % warp_size);
  }
  DEVICE static constexpr int slot_bits(int slot) {
    return spread(slot / radix * warp_size) | slot % radix << low;
  }

  template <Direction direction>
  DEVICE static void run(Points& points, int thread) {
    // Twiddles cost less to compute again for the inverse than to keep in registers until then.
    const int own = own_bits(opaque(thread));
#pragma unroll
    for (int first = 0; first < points_per_thread; first += radix) {
      if (direction == inverse) twiddle<direction>(points + first, own | slot_bits(first));
      transform<direction, high>(points + first);
      if (direction == forward) twiddle<direction>(points + first, own | slot_bits(first));
    }
  }

 private:
  DEVICE static constexpr int spread(int group) { return group >> low << high | (group & ((1 << low) - 1)); }

  // A DFT for each axis that has bits in [low, top).
  template <Direction direction, int top>
  DEVICE static void transform(Point* group) {
    if constexpr (top > low) {
      constexpr int bottom = greatest(axis_begin(top - 1), low), step = 1 << (bottom - low);
#pragma unroll
      for (int n = 0; n < radix >> (top - bottom); ++n) {
        dft<direction, top - bottom, step>(group + (n / step << (top - low)) + n % step);
      }
      transform<direction, bottom>(group);
    }
  }

  // Only the lowest axis can go on below.
  template <Direction direction>
  DEVICE static void twiddle(Point* group, int index) {
    constexpr int begin = axis_begin(low), end = least(axis_end(low), high), size = 1 << (end - low);
    if constexpr (begin < low) {
      const Real below = ((index & ((1 << low) - 1)) >> begin) * Real(1.0 / (1 << (low - begin)));
      for_each_twiddle<direction, size, size>(below, [&](int k, Point power) {
#pragma unroll
        for (int slot = k; slot < radix; slot += size) group[slot] = group[slot] * power;
      });
    }
  }
};

// The power of two at or below `size`, but within the range in which its inverse is one too.
DEVICE Real power_of_two(Real size) {
  const double bound = sizeof(Real) == 4 ? 0x1p126 : 0x1p1022;
  return __longlong_as_double(__double_as_longlong(clamp<double>(size, 1 / bound, bound)) & 0x7ffll << 52);
}

// What a transform of samples of this size is divided by before it is squared. The first passes have room for
// all but the largest floats. In the least unit, the noise that is allowed for squares that underflow also
// covers passes over subnormal samples.
DEVICE Real unit_for(double size) {
  constexpr double plain = sizeof(Real) == 4 ? 0x1p24 : 0x1p200,
                   least = sizeof(Real) == 4 ? 0x1p-60 : 0x1p-520;
  return Config::exact_integer || (size > 1 / plain && size < plain) ? 1 : power_of_two(fmax(size, least));
}

// The same for a spectrum, by the weights' sum of squares. One that may have underflowed is left to fail.
DEVICE Real unit_of_weights(double energy) {
  const bool is_sound = energy / Config::least_square > Config::least_square && is_finite(energy);
  return is_sound && !(energy > 0x1p-48 && energy < 0x1p48) ? unit_for(sqrt(energy)) : 1;
}

// At most the absolute value. Where NaN is omitted, the imaginary part only counts samples.
template <class T>
DEVICE Real size_of(T value) {
  if constexpr (is_complex<T>) {
    return Config::mask_nan ? fabs(value.re) : fmax(fabs(value.re), fabs(value.im));
  } else {
    return fabs(Real(value));
  }
}

// Sums of squares: of a tile's samples and of its circular results. For weights, only the first.
template <class T>
struct alignas(2 * sizeof(T)) Energy {
  T input, output;
};

DEVICE void scale_points(Points& points, Real real_factor, Real imaginary_factor) {
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot)
    points[slot] = {points[slot].re * real_factor, points[slot].im * imaginary_factor};
}

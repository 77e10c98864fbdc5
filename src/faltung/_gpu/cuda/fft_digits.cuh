// A tile that is larger than a block, as digits above a box. Each digit is a DFT of any radix up to 32,
// along one side. The box has a power of two along each side, and one block transforms it.
//
//     160 x 576 x 512  =  (20 x 8) x (18 x 32) x (16 x 32)        digits 20, 18 and 16; a box of 8 x 32 x 32
//
// A point's *index* has a field of bits for each side, and so has gaps. Its *position* in scratch has none:
// the digits in the order of their passes, then the box. Without digits, the two are the same.
//
// The top pass over real samples gives frequencies k and -k that are conjugates. A *Hermitian* transform
// keeps only one of each pair, and so needs no second tile to fill its imaginary part.

#pragma once

#include "fft_slots.cuh"

// The points under one value of a digit, and of those above it.
DEVICE constexpr int digit_stride(int digit) {
  int stride = 1 << Config::block_bits;
  for (int lower = digit + 1; lower < Config::digit_count; ++lower) stride *= Config::digit_radix(lower);
  return stride;
}

// The length along its side that one step of a digit covers. Only a side's first digit may be odd, so this is
// a power of two.
DEVICE constexpr int digit_step(int digit) {
  int step = 1 << Config::box_bits(Config::digit_side(digit));
  for (int lower = digit + 1; lower < Config::digit_count; ++lower)
    step *= Config::digit_side(lower) == Config::digit_side(digit) ? Config::digit_radix(lower) : 1;
  return step;
}

DEVICE constexpr int box_begin(int side) {
  return side == 2 ? 0 : Config::box_bits(2) + (side == 0 ? Config::box_bits(1) : 0);
}

template <int digit = 0>
DEVICE int index_at(uint32 position) {
  if constexpr (Config::digit_count == 0) {
    return position;
  } else if constexpr (digit < Config::digit_count) {
    constexpr uint32 stride = digit_stride(digit);
    constexpr int step = digit_step(digit) << side_begin(Config::digit_side(digit));
    return position / stride * step + index_at<digit + 1>(position % stride);
  } else {
    int index = 0;
#pragma unroll
    for (int side = 0; side < 3; ++side)
      index |= (position >> box_begin(side) & (1 << Config::box_bits(side)) - 1) << side_begin(side);
    return index;
  }
}

template <int digit = 0>
DEVICE int position_of(uint32 index) {
  if constexpr (Config::digit_count == 0) {
    return index;
  } else if constexpr (digit < Config::digit_count) {
    constexpr int side = Config::digit_side(digit), stride = digit_stride(digit);
    constexpr uint32 step = digit_step(digit);
    const int value = coordinate(index, side) / step;
    return value * stride + position_of<digit + 1>(index - (value * step << side_begin(side)));
  } else {
    int position = 0;
#pragma unroll
    for (int side = 0; side < 3; ++side) position |= coordinate(index, side) << box_begin(side);
    return position;
  }
}

// Where a transform's sum waits in scratch, if the guard has more to add. A Hermitian one has half the room.
DEVICE Sample& raw_sum(Point* transform, uint32 position, int which) {
  if constexpr (Config::is_hermitian) {
    constexpr uint32 stride = digit_stride(0);
    const int slot = position / stride;
    return part(transform[slot / 2 * stride + position % stride], slot % 2);
  } else {
    return part(transform[position], which);
  }
}

// exp(-2 pi i * n / size) or its conjugate, for a size that divides one of this kernel's radices.
template <Direction direction, int size>
DEVICE Point unit_root(int n) {
  const int entry = n % size * (Config::root_count / size);
  return {Real(Config::cosine(entry)),
          Real(direction == forward ? -Config::sine(entry) : Config::sine(entry))};
}

DEVICE constexpr int bits_in(int power_of_two) {
  return power_of_two == 1 ? 0 : 1 + bits_in(power_of_two / 2);
}

// The DFT of any number of points. An odd number is summed directly, which memory's pace leaves time for.
template <Direction direction, int size>
DEVICE void mixed_dft(Point* points) {
  constexpr int half = size / 2;
  if constexpr ((size & size - 1) == 0) {
    dft<direction, bits_in(size), 1>(points);
  } else if constexpr (size % 2 == 0) {
    Point even[half], odd[half];
#pragma unroll
    for (int n = 0; n < half; ++n) even[n] = points[2 * n], odd[n] = points[2 * n + 1];
    mixed_dft<direction, half>(even);
    mixed_dft<direction, half>(odd);
#pragma unroll
    for (int k = 0; k < half; ++k) {
      const Point rotated = k == 0 ? odd[k] : odd[k] * unit_root<direction, size>(k);
      points[k] = even[k] + rotated, points[k + half] = even[k] - rotated;
    }
  } else {
    const Point first = points[0];
    Point sums[half], differences[half];
#pragma unroll
    for (int n = 0; n < half; ++n) {
      sums[n] = points[n + 1] + points[size - 1 - n], differences[n] = points[n + 1] - points[size - 1 - n];
      points[0] = points[0] + sums[n];
    }
#pragma unroll
    for (int k = 1; k <= half; ++k) {
      Point cosines = first, sines = {};
#pragma unroll
      for (int n = 0; n < half; ++n) {
        const Point root = unit_root<direction, size>((n + 1) * k);
        cosines = multiply_add(root.re, sums[n], cosines);
        sines = multiply_add(root.im, differences[n], sines);
      }
      points[k] = cosines + Point{-sines.im, sines.re},
      points[size - k] = cosines - Point{-sines.im, sines.re};
    }
  }
}

template <int digit>
struct DigitPass {
  static constexpr int radix = Config::digit_radix(digit), stride = digit_stride(digit);
  static constexpr int frequencies = digit == 0 && Config::is_hermitian ? radix / 2 + 1 : radix;

  // For the thread whose first point has this index.
  template <Direction direction>
  DEVICE static void run(Point* points, int index) {
    constexpr int side = Config::digit_side(digit), step = digit_step(digit);
    if (direction == forward) mixed_dft<direction, radix>(points);
    const Real below = (coordinate(index, side) & step - 1) * Real(1.0 / step);
    if constexpr (step > 1) {
      for_each_twiddle<direction, radix, frequencies>(
          below, [&](int k, Point power) { points[k] = points[k] * power; });
    }
    if constexpr (direction == inverse) {
#pragma unroll
      for (int k = 1; k <= radix - frequencies; ++k) points[radix - k] = conjugate(points[k]);
      mixed_dft<direction, radix>(points);
    }
  }

  DEVICE static void read(Point* points, const Point* first, int step = stride) {
#pragma unroll
    for (int k = 0; k < frequencies; ++k) points[k] = first[k * step];
  }

  DEVICE static void write(const Point* points, Point* first, int step = stride) {
#pragma unroll
    for (int k = 0; k < frequencies; ++k) first[k * step] = points[k];
  }
};

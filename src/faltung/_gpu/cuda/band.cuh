// A row of weights as a banded matrix, whose element for a sample and a sum depends only on their distance.
//
//     w0 w1 w2 .  .  .
//     .  w0 w1 w2 .  .       So a table by distance holds every fragment of it.
//     .  .  w0 w1 w2 .
//
// A weight is split into parts, each a `Half`, which add up to it: exactly, or to 22 bits for two of float16.

#pragma once

#include "fragments.cuh"

constexpr int parts = Config::parts;

// The power of two that brings weights into float16's range, with the largest just under 2^15. bfloat16 has
// float32's range, and needs none.
class WeightScale {
 public:
  DEVICE explicit WeightScale(float peak)
      : exponent(greatest<int>(__float_as_uint(peak) >> 23, least_exponent)) {}

  DEVICE float factor() const { return is_bfloat ? 1 : __uint_as_float(2 * 127 + 14 - exponent << 23); }
  DEVICE float inverse() const { return is_bfloat ? 1 : __uint_as_float(exponent - 14 << 23); }

  // Below this, a weight's last part would lose bits to underflow.
  DEVICE float floor() const {
    return is_bfloat || exponent == least_exponent ? 0 : inverse() * (parts == 1 ? 0x1p-14f : 0x1p-3f);
  }

 private:
  static constexpr int least_exponent = 15;  // it makes a float16 of the last bit of any float32
  int exponent;                              // as float32 stores it
};

// For `sums` adjacent sums over `samples` adjacent samples.
template <int sums, int samples>
struct alignas(16) Band {
  uint32 pairs[parts][sums + samples];  // each distance's weight, and the next one's

  // Parts that are `truncated` have the weight's sign, so no partial sum exceeds the result's magnitude.
  template <bool truncated>
  DEVICE void put(int distance, float weight) {
    constexpr uint32 kept_bits = is_bfloat ? 0xffff0000 : 0xffffe000;
    // Where parts of bfloat16 would underflow, a NaN asks for the careful sum.
    if (is_bfloat && !is_same<StoredWeight, Half> && weight != 0 && fabs(weight) < 0x1p-103f)
      weight = infinity<float>() * 0;
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      const bool cuts = truncated && part < parts - 1;
      const uint32 pair =
          round_to_pair<is_bfloat>(cuts ? __uint_as_float(__float_as_uint(weight) & kept_bits) : weight, 0);
      uint16* first = reinterpret_cast<uint16*>(pairs[part] + sums + distance);
      first[0] = first[-1] = pair;
      weight -= first_of(pair);
    }
  }

  // This lane's pair of the 8x8 block whose first sample lies that far after its first sum. Operands need
  // adjacent registers, so one that is read twice must stay two: else it is moved about for every product.
  DEVICE uint32 block(int part, int distance) const {
    return static_cast<const volatile uint32&>(pairs[part][sums + distance + lane() % 4 * 2 - lane() / 4]);
  }
};

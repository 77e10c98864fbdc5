// The repair step for the tensor cores.
//
// A band's zeros spread a NaN or an infinity beyond its windows. So the finite samples are summed again
// alone, and two more products say what else each window holds: how many other samples lie under weights
// that are not zero, and by how many their products of +inf outnumber those of -inf.

#pragma once

#include "band_sums.cuh"

constexpr uint32 half_one = is_bfloat ? 0x3f80 : 0x3c00, half_infinity = is_bfloat ? 0x7f80 : 0x7c00;
constexpr uint32 both = 0x10001, signs = 0x8000 * both;
constexpr float balance_unit = 0x1p-12f;  // a float holds the count, and the balance as its fraction
static_assert(taps * balance_unit < 0.5f);

// 1 in each half of a pair whose size has at least these bits.
DEVICE uint32 at_least(uint32 pair, uint32 bits) {
  return (pair & ~signs) + (0x8000 - bits) * both >> 15 & both;
}

DEVICE void tally_non_finite(Strip& tallies, int strip, const Problem& problem, const Shared& shared) {
  const auto non_finite = [](uint32 pair) { return at_least(pair, half_infinity); };
  const auto infinite = [=](uint32 pair) { return non_finite(pair) - at_least(pair, half_infinity + 1); };
  const auto non_zero = [](uint32 pair) { return at_least(pair, 1) * half_one; };
  uint32 infinities = 0;
  const auto count = [&](uint32 pair) {
    infinities |= infinite(pair);
    return non_finite(pair) * half_one;
  };
  accumulate<1, 1>(&tallies, strip, 1, problem, shared, count, non_zero);
  if (!__any_sync(full_warp_mask, infinities)) return;
  accumulate<1, 1>(
      &tallies, strip, balance_unit, problem, shared,
      [=](uint32 pair) { return infinite(pair) * half_one | pair & signs; },
      [=](uint32 pair) { return non_zero(pair) | pair & signs; });
}

DEVICE float with_non_finite(float sum, float tally) {
  const float count = rint(tally), balance = (tally - count) / balance_unit;
  return count == 0 ? sum : infinity<float>() * (fabs(balance) == count ? balance : 0);
}

// The whole block must come here.
DEVICE void repair(Sums& sums, const Problem& problem, const Weights& weights, const Position& origin,
                   Shared& shared) {
#pragma unroll 1
  for (int strip = 0; strip < fragments_across; ++strip) {
    const bool is_spoiled = __any_sync(full_warp_mask, !sums.strips[strip].is_finite());
    Strip finite = {}, tallies = {};
    for (Round round; !round.is_last;) {
      round = next_round(round, problem, weights, origin, shared);
      if (!is_spoiled) continue;
      const auto if_finite = [](uint32 pair) { return pair & ~(at_least(pair, half_infinity) * 0xffff); };
      accumulate<1, parts>(&finite, strip, round.unit, problem, shared, if_finite, unchanged);
      tally_non_finite(tallies, strip, problem, shared);
    }
    if (!is_spoiled) continue;
    uint32 doubtful = 0;  // a partial sum overflowed, or a weight is not finite
#pragma unroll
    for (int n = 0; n < 4 * fragments_down; ++n) {
      const float sum = finite.at[n / 4].at[n % 4];
      doubtful |= uint32(!is_finite(sum)) << n;
      sums.strips[strip].at[n / 4].at[n % 4] = with_non_finite(sum, tallies.at[n / 4].at[n % 4]);
    }
    for (; doubtful; doubtful &= doubtful - 1) {
      const int n = __ffs(doubtful) - 1;
      sums.strips[strip].at[n / 4].at[n % 4] =
          careful_sum(shared.patch, strip, n / 4, n % 4, [&](int row, int column) {
            return weight_at(problem, weights, in_own_plane(origin), 0, row, column);
          });
    }
  }
  __syncthreads();  // the store buffer takes the patch's place
}

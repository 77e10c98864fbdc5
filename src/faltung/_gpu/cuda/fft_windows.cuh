// Sums over the few samples of a window that the census picks out. An empty window costs a look at one byte
// for every 32 taps.
//
// A warp takes a patch of results in both tiles: one word, and as many rows of them as a thread has slots.

#pragma once

#include "fft_census.cuh"

DEVICE uint32 bits_between(int low, int high) {
  return (1ull << clamp(high, 0, 32)) - (1ull << clamp(low, 0, 32));
}

struct Sum {
  Wide value = {};
  Real margin = infinity<Real>();  // what its magnitude still lacks of being a witness

  // A sample that is `excusing` is a witness under any weight but zero.
  DEVICE void add(Weight weight, Accumulator sample, Real excusing) {
    const Wide next = multiply_add(convert<WideOf<Weight>>(weight), convert<Wide>(sample), value);
    const bool excuses = Config::fade_exception && size_of(sample) >= excusing;
    const Real term = excuses ? infinity<Real>() : size_of(weight) * size_of(sample);
    value = is_zero(weight) ? value : next;
    margin -= is_zero(weight) ? 0 : term;
  }

  DEVICE bool has_witness() const { return margin < 0; }
  DEVICE bool is_open() const { return !has_witness() && !is_nan(value); }
};

using Sums = Sum[tiles_per_transform][points_per_thread];

class Windows {
 public:
  // Of the patch that starts with `word`.
  DEVICE Windows(const Input* x, const Problem& problem, const Overlap& overlap, const Guard& guard,
                 const Weights& weights, const Position& origin, const Census& census, int word)
      : x(x), problem(problem), overlap(overlap), guard(guard), origin(origin), census(census), word(word) {
    kernel = weights.arrays[0] + offset_of<&Axis::kernel_step>(problem, origin);
  }

  // Adds the products of the samples that `flag` picks out. Returns the sums for which there were too many.
  template <Flag flag>
  DEVICE Slots add(Sums& sums, Slots wanted, Real excusing) const {
    uint32 open[2] = {uint32(wanted), uint32(wanted >> 32)};
    const uint32 tiles = __any_sync(full_warp_mask, open[0]) | __any_sync(full_warp_mask, open[1]) << 1;
    // A lane looks at the flags of four words at a time, along one row of samples.
    const int rows = axis(1).taps + points_per_thread - 1, span = axis(2).taps + warp_size - 1;
    const int across = ceil_div(span + 128 - (1 << least(row_bit, 5)), 128);
    int budget = guard.most_products;
    for (int base = 0; base < rows * across; base += warp_size) {
      const int item = base + lane, row = is_filtered(row_axis) ? item / across : 0;
      const int start = 32 * word + (row << row_bit), first = start / 128 * 4 + 4 * (item - row * across);
      const uint32 bytes = bits_between(8 * (start / 32 - first), 8 * (ceil_div(start + span, 32) - first));
      const uint32 in_window = row < rows ? bytes & each_byte * tiles * flag : 0;
      for (int plane = 0; plane < axis(0).taps; ++plane) {
        const int own = first + (plane << depth_bit >> 5);
        const uint32 flags = in_window ? *reinterpret_cast<const uint32*>(census.flags + own) : 0;
        const uint32 hits = ((flag == only_zeros ? ~flags : flags) & in_window) / flag;
        if (!__any_sync(full_warp_mask, hits)) continue;
#pragma unroll
        for (int which = 0; which < tiles_per_transform; ++which) {
          uint32 rest = hits >> which & each_byte, sifted_for = 0;
          while (budget >= 0 && __any_sync(full_warp_mask, open[which])) {
            if (is_filtered(row_axis) && __any_sync(full_warp_mask, open[which] != sifted_for))
              rest = in_reach<flag>(rest, sifted_for = open[which], which, own, plane, row);
            const int next = __ffs(__ballot_sync(full_warp_mask, rest)) - 1;
            if (next < 0) break;
            const int number = from_lane(own + (__ffs(rest) - 1) / 8, next);
            if (lane == next) rest &= rest - 1;
            budget -= add_word<flag>(sums[which], open[which], which, number, plane, from_lane(row, next),
                                     excusing);
          }
        }
        if (budget < 0 || !__any_sync(full_warp_mask, open[0] | open[1]))
          return Slots(open[1]) << 32 | open[0];
      }
    }
    return 0;
  }

 private:
  // Along a line, neighbouring samples take the rows' place in keeping loads in flight.
  static constexpr int samples_at_once = is_filtered(row_axis) ? 1 : 16, cost_of_a_word = 3;

  const Input* const x;
  const Problem& problem;
  const Overlap& overlap;
  const Guard& guard;
  const Position& origin;
  const Census& census;
  const int word, lane = threadIdx.x % warp_size;
  const StoredWeight* kernel;

  DEVICE const Axis& axis(int side) const { return problem.axes[depth_axis + side]; }

  // A column of planes goes on past the end of a tile.
  DEVICE Accumulator sample_at(int which, int point) const {
    Index offset = 0;
    bool is_blank = false;
#pragma unroll
    for (int number = 0; number < rank; ++number) {
      const Axis& along = problem.axes[number];
      const int side = number - depth_axis;
      Index source = origin.along[number] + which * overlap.partner[number];
      if (side >= 0) {
        const int within = side == 0 ? point >> depth_bit : coordinate(point, side);
        source = resolve(along, source * side_stride(side) - along.left + within);
      }
      is_blank |= source == outside;
      offset += source * along.x_step;
    }
    return is_blank ? problem.cval : loaded(x[offset]);
  }

  // The tap over a word's first sample, for the patch's first column.
  DEVICE int tap_over(int number, int plane, int row) const {
    return 32 * (number - word) - (plane << depth_bit) - (row << row_bit);
  }

  // Those of a lane's four words in which a picked sample lies in some window that is `open`.
  template <Flag flag>
  DEVICE uint32 in_reach(uint32 words, uint32 open, int which, int first, int plane, int row) const {
    uint32 columns = 0;
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) {
      const uint32 own = __ballot_sync(full_warp_mask, open >> slot & 1);
      if (is_inside(row - slot, axis(1).taps)) columns |= own;
    }
    const int low = __ffs(columns) - 1, high = warp_size - 1 - __clz(columns) + axis(2).taps;
    uint32 found = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int tap = tap_over(first + i, plane, row);
      if (columns && words >> 8 * i & 1 &&
          census.picked<flag>(first + i, which) & bits_between(low - tap, high - tap))
        found |= 1 << 8 * i;
    }
    return found;
  }

  // A short sum needs no wider type, unless it is not finite. Tells whether the warp's all were.
  DEVICE static bool add_together(Sum& sum, const Weight (&weights)[samples_at_once][points_per_thread],
                                  Accumulator own, int from) {
    Accumulator products = {};
    Real terms = 0;
#pragma unroll
    for (int i = 0; i < samples_at_once; ++i) {
      const Accumulator sample = from_lane(own, from + i);
      products = multiply_add(weights[i][0], sample, products);
      terms += size_of(weights[i][0]) * size_of(sample);
    }
    if (__any_sync(full_warp_mask, !is_finite(products))) return false;
    sum = {sum.value + convert<Wide>(products), sum.margin - terms};
    return true;
  }

  // One word of samples, so many planes and rows beyond the patch's corner. Returns its cost, in products.
  template <Flag flag>
  DEVICE int add_word(Sum (&sums)[points_per_thread], uint32& open, int which, int number, int plane, int row,
                      Real excusing) const {
    const Accumulator own = sample_at(which, 32 * number + lane);
    uint32 rest = census.picked<flag>(number, which);
    const int first_tap = tap_over(number, plane, row) - lane;
    const uint32 under = open & bits_between(row + 1 - axis(1).taps, row + 1);
    rest &= under ? bits_between(-first_tap, axis(2).taps - first_tap) : 0;
    int cost = cost_of_a_word;
    for (; __any_sync(full_warp_mask, rest); cost += samples_at_once) {
      const int from = __ffs(rest | 1u << 31) - 1;
      const uint32 due = rest >> from;
      rest &= ~(((1u << samples_at_once) - 1) << from);
      const StoredWeight* first = opaque(kernel + (plane * axis(0).tap_step + row * axis(1).tap_step +
                                                   (first_tap + from) * axis(2).tap_step));
      Weight weights[samples_at_once][points_per_thread];
#pragma unroll
      for (int i = 0; i < samples_at_once; ++i) {
#pragma unroll
        for (int slot = 0; slot < points_per_thread; ++slot) {
          const int64 offset = int64(i) * axis(2).tap_step - slot_offset<&Axis::tap_step>(problem, slot);
          weights[i][slot] = due & 1u << i && under & 1u << slot ? convert<Weight>(first[offset]) : Weight{};
        }
      }
      if constexpr (samples_at_once > 1 && !Config::fade_exception) {
        if (add_together(sums[0], weights, own, from)) continue;
      }
#pragma unroll
      for (int i = 0; i < samples_at_once; ++i) {
        const Accumulator sample = from_lane(own, from + i);
#pragma unroll
        for (int slot = 0; slot < points_per_thread; ++slot)
          sums[slot].add(weights[i][slot], sample, excusing);
      }
    }
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) {
      if (!sums[slot].is_open()) open &= ~(1u << slot);
    }
    return cost;
  }
};

// Sums over the few samples of a patch's windows that a mask picks out. A warp takes the patch, and a lane
// one column of it. An empty window costs a look or two for each plane.

#pragma once

#include "fft_span.cuh"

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

using Sums = Sum[patch_rows];

class Windows {
 public:
  DEVICE Windows(const Span& span, const Rounds& rounds, const Weights& weights, const Patch& patch)
      : span(span), rounds(rounds), patch(patch), kernel(span.kernel(weights)) {}

  // Adds the products of one kind of sample to the sums that are `open`, a bit for each row. Returns those
  // for which there were too many.
  DEVICE uint32 add(Kind kind, Sums& sums, uint32 open, Real excusing) const {
    const Mask mask = span.mask(kind);
    const Range planes = span.reach(0, patch.plane), rows = span.reach(1, patch.row, patch_rows),
                columns = span.reach(2, patch.column, 32);
    if (planes.end <= planes.first || rows.end <= rows.first || columns.end <= columns.first) return 0;
    const int left = columns.first / 32 - rounds.first[2],
              right = ceil_div(columns.end, 32) - rounds.first[2];
    const auto stop = [&](int plane) { return span.line(plane, rows.end - 1) + right; };

    int budget = rounds.most_products;
#pragma unroll 1
    for (int base = planes.first; base < planes.end; base += warp_size) {
      // Each lane looks for the first sample of a plane.
      const int end = base + lane < planes.end ? stop(base + lane) : 0;
      const int first = mask.next(span.line(base + lane, rows.first) + left, end);
      for (uint32 due = __ballot_sync(full_warp_mask, first < end); due; due &= due - 1) {
        const int plane = base + __ffs(due) - 1;
#pragma unroll 1
        for (int at = from_lane(first, plane - base); at < stop(plane);
             at = mask.next(at + 32, stop(plane))) {
          add_words(mask, plane, at, stop(plane), sums, open, excusing, budget);
          if (budget < 0 || !__any_sync(full_warp_mask, open)) return open;
        }
      }
    }
    return 0;
  }

 private:
  // Along a line, neighbouring samples take the rows' place in keeping loads in flight.
  static constexpr int samples_at_once = patch_rows > 1 ? 1 : 16, cost_of_a_word = 3;

  const Span& span;
  const Rounds& rounds;
  const Patch& patch;
  const StoredWeight* const kernel;
  const int lane = threadIdx.x % warp_size;

  // Up to 32 words, from `first` on. Each one's samples load a turn ahead.
  DEVICE void add_words(const Mask& mask, int plane, int first, int stop, Sums& sums, uint32& open,
                        Real excusing, int& budget) const {
    const int within = first + lane - span.line(plane, rounds.first[1]), down = within >> rounds.pitch_bits;
    const int row = rounds.first[1] + down,
              column = 32 * (rounds.first[2] + within - (down << rounds.pitch_bits));
    const uint32 in_reach =
        bits_between(patch.column - column, patch.column - column + span.axis(2).taps + 31);
    const uint32 picked = first + lane < stop ? mask.words[first + lane] & in_reach : 0;
    const auto load = [&](uint32 due) {
      const int next = __ffs(due) - 1;
      return due ? span.sample(span.samples(plane, from_lane(row, next)), from_lane(column, next) + lane)
                 : Accumulator{};
    };
    uint32 due = __ballot_sync(full_warp_mask, picked != 0);
    Accumulator coming = load(due);
    while (due && budget >= 0 && __any_sync(full_warp_mask, open)) {
      const int next = __ffs(due) - 1;
      const Accumulator samples = coming;
      coming = load(due &= due - 1);
      budget -= add_word(sums, open, samples, from_lane(picked, next), plane - patch.plane,
                         from_lane(row, next) - patch.row, from_lane(column, next) - patch.column, excusing);
    }
  }

  // A short sum needs no wider type, unless it is not finite. Tells whether the warp's all were.
  DEVICE static bool add_together(Sum& sum, const Weight (&weights)[samples_at_once][patch_rows],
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

  // The `rest` of a word, of which this lane holds its `own` sample, so far beyond the patch's corner.
  // Returns its cost, in products.
  DEVICE int add_word(Sums& sums, uint32& open, Accumulator own, uint32 rest, int plane, int row, int column,
                      Real excusing) const {
    const Axis &depth = span.axis(0), &down = span.axis(1), &across = span.axis(2);
    const int first_tap = column - lane;
    const uint32 under = open & bits_between(row + 1 - down.taps, row + 1);
    rest &= under ? bits_between(-first_tap, across.taps - first_tap) : 0;
    int cost = cost_of_a_word;
    for (; __any_sync(full_warp_mask, rest); cost += samples_at_once) {
      const int from = __ffs(rest | 1u << 31) - 1;
      const uint32 due = rest >> from;
      rest &= ~(((1u << samples_at_once) - 1) << from);
      const StoredWeight* first = opaque(
          kernel + (plane * depth.tap_step + row * down.tap_step + (first_tap + from) * across.tap_step));
      Weight weights[samples_at_once][patch_rows];
#pragma unroll
      for (int i = 0; i < samples_at_once; ++i) {
#pragma unroll
        for (int slot = 0; slot < patch_rows; ++slot) {
          const int64 offset = int64(i) * across.tap_step - int64(slot) * down.tap_step;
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
        for (int slot = 0; slot < patch_rows; ++slot) sums[slot].add(weights[i][slot], sample, excusing);
      }
    }
#pragma unroll
    for (int slot = 0; slot < patch_rows; ++slot) {
      if (!sums[slot].is_open()) open &= ~(1u << slot);
    }
    return cost;
  }
};

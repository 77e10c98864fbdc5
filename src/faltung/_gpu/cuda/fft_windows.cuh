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

// Along a line: a word of samples, and the 64 weights that can meet them in a word of results.
struct alignas(16) Meeting {
  Accumulator samples[warp_size];
  Weight weights[2 * warp_size];

  struct Products {
    Accumulator sum;
    Real magnitude;
  };

  // Those of this lane's result. Shared memory is the limit, so four lanes share their four results, and each
  // takes a quarter of the samples: then a load serves four products.
  DEVICE Products products(int lane) const {
    const int first_sample = lane % 4 * 8, first_weight = warp_size + first_sample - lane / 4 * 4 - 4;
    Products own[4] = {};
#pragma unroll
    for (int n = 0; n < 8 * 4; ++n) {
      const int i = n / 4, result = n % 4, tap = 4 + i - result;
      const Accumulator sample = packed<4>(samples + first_sample + i / 4 * 4).at[i % 4];
      const Weight weight = packed<4>(weights + first_weight + tap / 4 * 4).at[tap % 4];
      own[result].sum = multiply_add(weight, sample, own[result].sum);
      own[result].magnitude += size_of(weight) * size_of(sample);
    }
    const auto joined = [&](Products lower, Products upper, int distance) {
      const Products kept = lane & distance ? upper : lower, given = lane & distance ? lower : upper;
      return Products{kept.sum + exchange(given.sum, distance),
                      kept.magnitude + exchange(given.magnitude, distance)};
    };
    return joined(joined(own[0], own[2], 2), joined(own[1], own[3], 2), 1);
  }
};

using Shared = Meeting[threads_per_tile / warp_size];

// The box in which one result of a patch may have samples other than zero.
struct Window {
  int first[3];
  uint32 lengths[3];

  DEVICE Window(const Span& span, const Patch& patch, int row, int column) {
    const int corner[3] = {patch.plane, patch.row + row, patch.column + column};
#pragma unroll
    for (int side = 0; side < 3; ++side) {
      const Range reach = span.reach(nonzero, side, corner[side]);
      first[side] = reach.first, lengths[side] = greatest<Index>(reach.end - reach.first, 0);
    }
  }

  DEVICE uint32 size() const { return lengths[0] * lengths[1] * lengths[2]; }
};

class Windows {
 public:
  // In a plane, a sample in a solid run counts as `cost_of_solid` products.
  DEVICE Windows(const Span& span, const Rounds& rounds, const Weights& weights, const Patch& patch,
                 int cost_of_solid)
      : span(span),
        rounds(rounds),
        patch(patch),
        kernel(span.kernel(weights)),
        cost_of_solid(cost_of_solid) {}

  DEVICE bool has_few_taps() const {
    const uint32 taps = span.census.tally.nonzero_taps;
    return taps <= rounds.most_products &&
           taps <= span.axis(0).taps * span.axis(1).taps * span.axis(2).taps / taps_per_few;
  }

  // What it would take to sum each of these results by itself, or else just over the most that it may. That
  // is quick for a few, or for windows that the edge of the samples cuts short. The whole warp must call it.
  DEVICE int steps_one_by_one(uint32 rows) const {
    if (patch_rows == 1) return rounds.most_products + 1;
    float steps = 0;
    for (; rows; rows &= rows - 1)
      steps += cost_of_a_result + Window(span, patch, __ffs(rows) - 1, lane).size() / warp_size;
    return fmin(sum_lanes(steps), rounds.most_products + 1.0f);
  }

  // The sum of one such result, or its terms until they exceed the `floor`. The whole warp shares them out.
  DEVICE Sum sum_of(int row, int column, Real floor) const {
    const Window window(span, patch, row, column);
    Sum own = {{}, 0};
#pragma unroll 1
    for (uint32 n = lane; n - lane < window.size(); n += warp_size) {
      const uint32 line = n / window.lengths[2];
      const int depth = window.first[0] + line / window.lengths[1],
                down = window.first[1] + line % window.lengths[1],
                across = window.first[2] + n % window.lengths[2];
      const Index tap = (depth - patch.plane) * span.axis(0).tap_step +
                        (down - patch.row - row) * span.axis(1).tap_step +
                        (across - patch.column - column) * span.axis(2).tap_step;
      if (n < window.size())
        own.add(convert<Weight>(kernel[tap]), span.sample(span.samples(depth, down), across),
                infinity<Real>());
      if (const Real margin = floor + sum_lanes(own.margin); margin < 0) return {{}, margin};
    }
    return {sum_lanes(own.value)};
  }

  // Adds the products of one kind of sample, or under few taps of all kinds, to the sums that are `open`, a
  // bit for each row. Returns those that are still open when it runs out of `budget`. Timing has a say in
  // which are open, and must have none in that, so the cost is that of all that are `wanted`.
  DEVICE uint32 add(Kind kind, Sums& sums, uint32 wanted, uint32 open, int budget, Real excusing) const {
    if (has_few_taps()) {
      add_by_taps(sums, open, excusing);
      return 0;
    }
    const Mask mask = span.mask(kind);
    const Range planes = span.reach(kind, 0, patch.plane), rows = span.reach(kind, 1, patch.row, patch_rows),
                columns = span.reach(kind, 2, patch.column, 32);
    if (planes.end <= planes.first || rows.end <= rows.first || columns.end <= columns.first) return 0;
    const int left = columns.first / 32 - rounds.first[2],
              right = ceil_div(columns.end, 32) - rounds.first[2];
    const auto stop = [&](int plane) { return span.line(plane, rows.end - 1) + right; };
    // The lanes take 32 words at a time, from as many rows as fit.
    const int width_bits = patch_rows == 1 ? 5 : least(32 - __clz(right - left - 1), 5);

#pragma unroll 1
    for (int base = planes.first; base < planes.end; base += warp_size) {
      // Each lane looks for the first sample of a plane.
      const int end = base + lane < planes.end ? stop(base + lane) : 0;
      const int first = mask.next(span.line(base + lane, rows.first) + left, end);
      for (uint32 due = __ballot_sync(full_warp_mask, first < end); due; due &= due - 1) {
        const int plane = base + __ffs(due) - 1;
#pragma unroll 1
        for (int at = from_lane(first, plane - base); at < stop(plane);) {
          const int top = patch_rows == 1 ? patch.row : at - span.line(plane, 0) >> rounds.pitch_bits,
                    start = width_bits < 5 ? left : greatest(at - span.line(plane, top), left);
          const int row = top + (lane >> width_bits), across = start + (lane & (1 << width_bits) - 1),
                    column = 32 * (rounds.first[2] + across);
          uint32 picked = row < rows.end && across < right ? mask.words[span.line(plane, row) + across] : 0;
          if (__any_sync(full_warp_mask, picked)) picked &= under_kernel(wanted, plane, row, column);
          add_words(picked, plane, row, column, sums, wanted, open, excusing, budget);
          if (budget < 0 || !__any_sync(full_warp_mask, open)) return open;
          at = start + 32 < right ? span.line(plane, top) + start + 32
                                  : span.line(plane, top + (32 >> width_bits)) + left;
          at = mask.next(at, stop(plane));
        }
      }
    }
    return 0;
  }

 private:
  static constexpr int cost_of_a_word = 3, cost_of_a_meeting = 12, cost_of_a_result = 3, few_samples = 8,
                       taps_per_few = 64;

  // A lane's share of a word of samples. Along a line, also of the 64 weights that can meet them.
  struct Loaded {
    Accumulator sample;
    Weight before, after;
  };

  const Span& span;
  const Rounds& rounds;
  const Patch& patch;
  const StoredWeight* const kernel;
  const int cost_of_solid;
  const int lane = threadIdx.x % warp_size;

  // Under sparse weights, most samples meet only zeros, so it is the taps that are visited.
  DEVICE void add_by_taps(Sums& sums, uint32 open, Real excusing) const {
    const int per_row = span.segments_per_row();
#pragma unroll 1
    for (int base = 0; base < rounds.segments && __any_sync(full_warp_mask, open); base += warp_size) {
      // Each lane reads the taps of one segment, and hands them round.
      const int number = base + lane, line = number / per_row, first = number % per_row * segment_taps;
      const Segment hull = number < rounds.segments ? span.segment(number) : Segment{};
      const int plane = line / span.axis(1).taps, row = line % span.axis(1).taps,
                end = hull.first + hull.count;
      int tap = hull.count ? hull.first : end;
      while (const uint32 busy = __ballot_sync(full_warp_mask, tap < end)) {
        const Index offset = plane * span.axis(0).tap_step + row * span.axis(1).tap_step +
                             (first + tap) * span.axis(2).tap_step;
        const Weight own = tap < end ? convert<Weight>(kernel[offset]) : Weight{};
        for (uint32 rest = busy; rest; rest &= rest - 1) {
          const int from = __ffs(rest) - 1, depth = patch.plane + from_lane(plane, from);
          const int down = patch.row + from_lane(row, from),
                    across = patch.column + lane + from_lane(first + tap, from);
          const Weight weight = from_lane(own, from);
          Accumulator samples[patch_rows];
#pragma unroll
          for (int slot = 0; slot < patch_rows; ++slot)
            samples[slot] =
                open >> slot & 1 ? span.sample(span.samples(depth, down + slot), across) : Accumulator{};
#pragma unroll
          for (int slot = 0; slot < patch_rows; ++slot) sums[slot].add(weight, samples[slot], excusing);
        }
        if (tap < end) tap = span.next_tap(number, tap + 1, end);
      }
      close(sums, open);
    }
  }

  // Of eight samples.
  DEVICE static bool has_solid_run(uint32 samples) {
    samples &= samples >> 4, samples &= samples >> 2;
    return samples & samples >> 1;
  }

  DEVICE static void close(const Sums& sums, uint32& open) {
#pragma unroll
    for (int slot = 0; slot < patch_rows; ++slot) {
      if (!sums[slot].is_open()) open &= ~(1u << slot);
    }
  }

  // Those of a word's samples that may lie under a tap other than zero in a window that is `wanted`. So the
  // corners of a round kernel cost nothing at the rim of a blob. The whole warp must call it.
  DEVICE uint32 under_kernel(uint32 wanted, int plane, int row, int column) const {
    const int start = patch.column - column;
    if (patch_rows == 1 || span.segments_per_row() > 1)
      return bits_between(start, start + span.axis(2).taps + 31);
    uint32 found = 0;
#pragma unroll 4
    for (int slot = 0; slot < patch_rows; ++slot) {
      const uint32 lanes = __ballot_sync(full_warp_mask, wanted >> slot & 1);
      const int tap = row - patch.row - slot;
      if (!lanes || !is_inside(tap, span.axis(1).taps)) continue;
      const Segment hull = span.segment((plane - patch.plane) * span.axis(1).taps + tap);
      const int first = start + hull.first;
      if (hull.count) found |= bits_between(first + __ffs(lanes) - 1, first + hull.count + 31 - __clz(lanes));
    }
    return found;
  }

  // Each lane gives the `picked` samples of a word. Each one's samples load a turn ahead.
  DEVICE void add_words(uint32 picked, int plane, int row, int column, Sums& sums, uint32 wanted,
                        uint32& open, Real excusing, int& budget) const {
    const Input* line = patch_rows == 1 ? span.samples(plane, patch.row) : nullptr;
    const auto load = [&](uint32 due) {
      if (!due) return Loaded{};
      const int next = __ffs(due) - 1;
      return patch_rows == 1
                 ? load_word(plane, line, from_lane(column, 0) + 32 * next)
                 : load_word(plane, span.samples(plane, from_lane(row, next)), from_lane(column, next));
    };
    uint32 due = __ballot_sync(full_warp_mask, picked != 0);
    Loaded coming = load(due);
    while (due && budget >= 0 && __any_sync(full_warp_mask, open)) {
      const int next = __ffs(due) - 1;
      const Loaded word = coming;
      coming = load(due &= due - 1);
      if constexpr (patch_rows == 1) {
        budget -= cost_of_a_word + add_along_line(sums[0], open, word, from_lane(picked, next), excusing);
      } else {
        const uint32 samples = from_lane(picked, next);
        const int products =
            add_to_rows(sums, wanted, open, word.sample, samples, plane - patch.plane,
                        from_lane(row, next) - patch.row, from_lane(column, next) - patch.column, excusing);
        budget -= cost_of_a_word + products * (has_solid_run(samples) ? cost_of_solid : 1);
      }
      close(sums, open);
    }
  }

  DEVICE Loaded load_word(int plane, const Input* row, int column) const {
    const StoredWeight* line = kernel + (plane - patch.plane) * span.axis(0).tap_step;
    const auto weight = [&](int tap) {
      const bool exists = patch_rows == 1 && is_inside(tap, span.axis(2).taps);
      return exists ? convert<Weight>(line[tap * span.axis(2).tap_step]) : Weight{};
    };
    const int tap = column - patch.column + lane;
    return {span.sample(row, column + lane), weight(tap - warp_size), weight(tap)};
  }

  // These two add the `picked` samples of a word, and return their cost in products.

  DEVICE int add_along_line(Sum& sum, bool is_open, const Loaded& word, uint32 picked, Real excusing) const {
    const Accumulator own = picked >> lane & 1 ? word.sample : Accumulator{};
    Meeting& shared = shared_memory<Shared>()[threadIdx.x / warp_size];
    __syncwarp();  // the last word has been read
    shared.samples[lane] = own;
    shared.weights[lane] = word.before, shared.weights[warp_size + lane] = word.after;
    __syncwarp();
    // A short sum needs no wider type, unless it is not finite.
    if (__popc(picked) > few_samples && !__any_sync(full_warp_mask, size_of(own) >= excusing)) {
      const auto [value, magnitude] = shared.products(lane);
      if (!__any_sync(full_warp_mask, !is_finite(value))) {
        if (is_open) sum = {sum.value + convert<Wide>(value), sum.margin - magnitude};
        return cost_of_a_meeting;
      }
    }
    const Weight* weights = shared.weights + warp_size - lane;
    for (uint32 rest = picked; rest; rest &= rest - 1)
      sum.add(is_open ? weights[__ffs(rest) - 1] : Weight{}, shared.samples[__ffs(rest) - 1], excusing);
    return __popc(picked);
  }

  // This lane holds its `own` sample of the word, which lies so far beyond the patch's corner.
  DEVICE int add_to_rows(Sums& sums, uint32 wanted, uint32 open, Accumulator own, uint32 picked, int plane,
                         int row, int column, Real excusing) const {
    const Axis &depth = span.axis(0), &down = span.axis(1), &across = span.axis(2);
    const int first_tap = column - lane;
    const uint32 reached = bits_between(row + 1 - down.taps, row + 1), under = open & reached;
    uint32 rest = wanted & reached ? picked & bits_between(-first_tap, across.taps - first_tap) : 0;
    int cost = 0;
    for (; __any_sync(full_warp_mask, rest); ++cost, rest &= rest - 1) {
      const int from = __ffs(rest | 1u << 31) - 1;
      const StoredWeight* first = opaque(
          kernel + (plane * depth.tap_step + row * down.tap_step + (first_tap + from) * across.tap_step));
      Weight weights[patch_rows];
#pragma unroll
      for (int slot = 0; slot < patch_rows; ++slot)
        weights[slot] =
            rest && under & 1u << slot ? convert<Weight>(first[-int64(slot) * down.tap_step]) : Weight{};
      const Accumulator sample = from_lane(own, from);
#pragma unroll
      for (int slot = 0; slot < patch_rows; ++slot) sums[slot].add(weights[slot], sample, excusing);
    }
    return cost;
  }
};

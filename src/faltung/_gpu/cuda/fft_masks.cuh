// For the transforms through memory that are unsettled: bit masks of their samples, and the support of their
// weights. A warp takes 32 words of samples at a time, or a segment of the kernel.

#include "fft_span.cuh"

// Whether its product with any weight but zero is NaN, in both parts if it has two.
template <class T>
DEVICE bool spoils_whole(T sample) {
  if constexpr (is_complex<Weight>) return is_nan(sample.re) || is_nan(sample.im);
  return is_nan(sample);
}

// Groups of sizes are of absolute values, for which `size_of` is not close enough.
template <class T>
DEVICE RealOf<T> modulus(T sample) {
  if constexpr (is_complex<T>) {
    return hypot(sample.re, sample.im);
  } else {
    return fabs(sample);
  }
}

// Returns the ballots of `test(i)` for i up to `count`, each in the lane of that number.
template <class Test>
DEVICE uint32 ballots(int count, Test test) {
  uint32 own = 0;
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    const uint32 word = __ballot_sync(full_warp_mask, test(i));
    if (i == threadIdx.x % warp_size) own = word;
  }
  return own;
}

DEVICE void mask_samples(const Span& span, const Rounds& rounds, int first_word) {
  constexpr int in_flight = 8;
  const int lane = threadIdx.x % warp_size, word = first_word + lane, line = word >> rounds.pitch_bits;
  const int across = word - (line << rounds.pitch_bits), column = 32 * (rounds.first[2] + across);
  const int plane = rounds.first[0] + line / rounds.extent[1],
            row = rounds.first[1] + line % rounds.extent[1];
  const bool exists = across < rounds.extent[2] && line < rounds.extent[0] * rounds.extent[1];
  const int64 address = exists ? reinterpret_cast<int64>(span.samples(plane, row)) : 0;
  const uint32 existing = __ballot_sync(full_warp_mask, exists);
  const Real least_loud = span.census.tally.loud;

  uint32 own[kinds] = {};
  uint64 bins[bin_words] = {};
#pragma unroll 1
  for (int base = 0; base < warp_size; base += in_flight) {
    if (!uint8(existing >> base)) continue;
    Accumulator samples[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const auto* samples_of_row = reinterpret_cast<const Input*>(from_lane(address, base + i));
      samples[i] = span.sample(samples_of_row, from_lane(column, base + i) + lane);
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const Accumulator sample = samples[i];
      const bool is_of_kind[] = {!is_zero(sample), size_of(sample) >= least_loud, spoils_whole(sample)};
#pragma unroll
      for (int kind = 0; kind < excluded; ++kind) {
        const uint32 bits = __ballot_sync(full_warp_mask, is_of_kind[kind]);
        if (lane == base + i && exists) own[kind] = bits;
      }
      if constexpr (Config::fade_exception) {
        const int bin = bin_of(modulus(sample));
#pragma unroll
        for (int n = 0; n < bin_words; ++n) bins[n] |= uint64(!is_zero(sample) && bin / 64 == n) << bin % 64;
      }
    }
  }
  if (exists && span.census.any_excluded()) {
    const auto wrapped = [](int at, int side) {
      return at < side_length(side) ? at : at - side_length(side);
    };
    const int index =
        index_of(Config::weight_planes > 1 ? plane : wrapped(plane, 0), wrapped(row, 1), wrapped(column, 2));
    own[excluded] = span.census.excluded(index, span.which);
  }
#pragma unroll
  for (int kind = 0; kind < kinds; ++kind) {
    const Mask mask = span.mask(Kind(kind));
    const uint32 summary = __ballot_sync(full_warp_mask, own[kind] != 0);
    mask.words[word] = own[kind];
    if (lane > 0) continue;
    mask.summary[word / 32] = summary;
    const uint32 bit = 1u << word / 32 % 32;
    summary ? atomicOr(mask.outline + word / 1024, bit) : atomicAnd(mask.outline + word / 1024, ~bit);
  }
  const bool any = own[nonzero];
  span.census.tally.samples.include(0, {plane, plane + any});
  span.census.tally.samples.include(1, {row, row + any});
  span.census.tally.samples.include(
      2, {column + __ffs(own[nonzero]) - 1, any ? column + 32 - __clz(own[nonzero]) : 0});
  if constexpr (Config::fade_exception) {
#pragma unroll
    for (int n = 0; n < bin_words; ++n) {
      const uint64 found = union_of_lanes(bins[n]);
      if (lane == 0 && found & ~span.census.tally.bins[n]) atomicOr(span.census.tally.bins + n, found);
    }
  }
}

DEVICE void measure_segment(const Span& span, const Weights& weights, int number) {
  const int lane = threadIdx.x % warp_size, line = number / span.segments_per_row();
  const int plane = line / span.axis(1).taps, row = line % span.axis(1).taps;
  const int first = number % span.segments_per_row() * segment_taps;
  const int taps = least<int>(span.axis(2).taps - first, segment_taps), words = ceil_div(taps, 32);
  const StoredWeight* own =
      span.kernel(weights) + (plane * span.axis(0).tap_step + row * span.axis(1).tap_step);
  const uint32 support = ballots(words, [&](int i) {
    return 32 * i + lane < taps &&
           !is_zero(convert<Weight>(own[(first + 32 * i + lane) * span.axis(2).tap_step]));
  });
  if (lane < words) span.support(number)[lane] = support;

  const uint32 occupied = __ballot_sync(full_warp_mask, support != 0);
  const int low = from_lane(32 * lane + __ffs(support) - 1, __ffs(occupied | 1u << 31) - 1),
            high = from_lane(32 * lane + 32 - __clz(support), 31 - __clz(occupied | 1));
  const int count = occupied ? high - low : 0;
  const bool is_ragged = sum_lanes(__popc(support)) < count;
  if (lane == 0) span.segment(number) = {uint16(low), uint16(count), is_ragged ? occupied : 0};
  if (!occupied) return;
  span.census.tally.taps.include(0, {plane, plane + 1});
  span.census.tally.taps.include(1, {row, row + 1});
  span.census.tally.taps.include(2, {first + low, first + high});
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_masks(const Input* __restrict__ x, const __grid_constant__ Problem problem,
              const __grid_constant__ Tiling tiling, const __grid_constant__ Overlap overlap,
              const __grid_constant__ Guard guard, const __grid_constant__ Weights weights,
              int64 first_transform, int64 transforms, Notes* notes) {
  if (!any_unsettled(notes, guard, transforms)) return;
  // A transform's two tiles share its kernel's segments out.
  const uint32 of_samples = guard.rounds.mask_words / 32,
               per_tile = of_samples + ceil_div(guard.rounds.segments, tiles_per_transform);
  for (uint32 item = warp_in_grid(); item < transforms * tiles_per_transform * per_tile;
       item += warps_in_grid()) {
    const uint32 tile = item / per_tile, within = item % per_tile;
    if (!Round(notes, guard, tile / tiles_per_transform).is_unsettled()) continue;
    if (within < of_samples) {
      const Span span(x, problem, tiling, overlap, guard, first_transform, notes, tile);
      if (span.tile.kept[0] > 0) mask_samples(span, guard.rounds, 32 * within);
    } else {
      const uint32 which = tile % tiles_per_transform,
                   segment = (within - of_samples) * tiles_per_transform + which;
      if (segment < guard.rounds.segments)
        measure_segment({x, problem, tiling, overlap, guard, first_transform, notes, tile - which}, weights,
                        segment);
    }
  }
}

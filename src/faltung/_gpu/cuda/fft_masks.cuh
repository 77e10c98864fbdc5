// For the transforms through memory that are unsettled or sparse: bit masks of their samples, and the support
// of their weights. A warp takes 32 words of samples at a time, or a segment of the kernel. Where both are
// sparse, it lists them for `fft_scatter` too.

#include "fft_span.cuh"

// Whether its product with any weight but zero is NaN, in both parts if it has two.
template <class T>
DEVICE bool spoils_whole(T sample) {
  if constexpr (is_complex<Weight>) return is_nan(sample.re) || is_nan(sample.im);
  return is_nan(sample);
}

// Lists the `spot_of` each bit in the lanes' words, unless there are too many. The whole warp must call it.
template <class SpotOf>
DEVICE void list_spots(const Round& round, const Rounds& rounds, SpotList list, uint32 bits, SpotOf spot_of) {
  const int lane = threadIdx.x % warp_size;
  uint32& count = round.tally.spot_counts[list];
  const uint32 most = rounds.most_spots[list];
  if (most == 0 || round.is_sparse() || !__any_sync(full_warp_mask, bits != 0 && count <= most)) return;
  uint32 up_to_own = __popc(bits);
#pragma unroll
  for (int distance = 1; distance < warp_size; distance *= 2)
    up_to_own += from_lane(up_to_own, greatest(lane - distance, 0)) * (lane >= distance);
  uint32 place = lane == warp_size - 1 ? atomicAdd(&count, up_to_own) : 0;
  if (from_lane(place + up_to_own, warp_size - 1) > most) return;
  place = from_lane(place, warp_size - 1) + up_to_own;
  for (; bits; bits &= bits - 1) round.spots(list)[--place] = spot_of(__ffs(bits) - 1);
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

// Adds a bit for this lane's sample in each of the `words`, by kind. `load(i)` gives that of word i.
template <int in_flight, class Load>
DEVICE void classify(uint32 (&bits)[kinds], uint32 words, Real least_loud, Load load) {
#pragma unroll 1
  for (int base = 0; base < warp_size; base += in_flight) {
    const uint32 due = words >> base & ~0u >> 32 - in_flight;
    if (!due) continue;
    Accumulator samples[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) samples[i] = load(base + i);
    uint32 found[excluded] = {};
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (!is_zero(samples[i])) found[nonzero] |= 1u << i;
      if (size_of(samples[i]) >= least_loud) found[loud] |= 1u << i;
      if (spoils_whole(samples[i])) found[not_a_number] |= 1u << i;
    }
#pragma unroll
    for (int kind = 0; kind < excluded; ++kind) bits[kind] |= (found[kind] & due) << base;
  }
}

// Each lane gives the row and column of a word of samples, if it `exists`.
DEVICE void classify(uint32 (&bits)[kinds], const Span& span, const Input* row, int column, bool exists) {
  const int lane = threadIdx.x % warp_size;
  const Real least_loud = span.census.tally.least_loud;
  const bool is_inside = span.is_word_inside(row, column);
  if (const uint32 inside = __ballot_sync(full_warp_mask, is_inside)) {
    // The other words take the place of the first, which spares the loads a branch.
    const Index own = is_inside ? span.offset_of_word(row, column) : 0,
                first = from_lane(own, __ffs(inside) - 1);
    const Index offset = is_inside ? own : first;
    classify<least<int>(128 / sizeof(Accumulator), warp_size)>(bits, inside, least_loud, [&](int word) {
      return span.sample_of_word(from_lane(offset, word), lane);
    });
  }
  classify<4>(bits, __ballot_sync(full_warp_mask, exists && !is_inside), least_loud, [&](int word) {
    const auto* other = reinterpret_cast<const Input*>(from_lane(reinterpret_cast<int64>(row), word));
    return span.sample(other, from_lane(column, word) + lane);
  });
}

DEVICE void mask_samples(const Span& span, const Rounds& rounds, int first_word) {
  const int lane = threadIdx.x % warp_size, word = first_word + lane, line = word >> rounds.pitch_bits;
  const int across = word - (line << rounds.pitch_bits), column = 32 * (rounds.first[2] + across);
  const int plane = rounds.first[0] + line / rounds.extent[1],
            row = rounds.first[1] + line % rounds.extent[1];
  const bool exists = across < rounds.extent[2] && line < rounds.extent[0] * rounds.extent[1];
  const Input* samples = exists ? span.samples(plane, row) : nullptr;
  uint32 own[kinds] = {};
  classify(own, span, samples, column, exists);
#pragma unroll
  for (int kind = 0; kind < excluded; ++kind)
    own[kind] = __any_sync(full_warp_mask, own[kind] != 0) ? transposed(own[kind]) : 0;
  if (own[nonzero] != own[loud]) raise(span.census.tally.any_quiet);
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
    if (summary) {
      Bounds& bounds = span.census.tally.samples[span.which][kind];
      const bool any = own[kind];
      bounds.include(0, {plane, plane + any});
      bounds.include(1, {row, row + any});
      bounds.include(2, {column + __ffs(own[kind]) - 1, any ? column + 32 - __clz(own[kind]) : 0});
    }
    if (lane > 0) continue;
    mask.summary[word / 32] = summary;
    const uint32 bit = 1u << word / 32 % 32;
    summary ? atomicOr(mask.outline + word / 1024, bit) : atomicAnd(mask.outline + word / 1024, ~bit);
  }
  list_spots(span.census, rounds, of_samples, own[nonzero], [&](int bit) {
    return Spot{plane, row, column + bit, uint8(span.which), bool(own[loud] >> bit & 1)};
  });
}

DEVICE void measure_segment(const Span& span, const Rounds& rounds, const Weights& weights, int number) {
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
  list_spots(span.census, rounds, of_taps, support,
             [&](int bit) { return Spot{plane, row, first + 32 * lane + bit}; });

  const uint32 occupied = __ballot_sync(full_warp_mask, support != 0);
  const int low = from_lane(32 * lane + __ffs(support) - 1, __ffs(occupied | 1u << 31) - 1),
            high = from_lane(32 * lane + 32 - __clz(support), 31 - __clz(occupied | 1));
  const int count = occupied ? high - low : 0;
  const int nonzero_taps = sum_lanes(__popc(support));
  const bool is_ragged = nonzero_taps < count;
  if (lane == 0) span.segment(number) = {uint16(low), uint16(count), is_ragged ? occupied : 0};
  if (lane == 0 && nonzero_taps < taps) raise(span.census.tally.any_zero_tap);
  if (!occupied) return;
  if (lane == 0 && span.census.tally.nonzero_taps <= rounds.most_products)
    atomicAdd(&span.census.tally.nonzero_taps, uint32(nonzero_taps));
  span.census.tally.taps.include(0, {plane, plane + 1});
  span.census.tally.taps.include(1, {row, row + 1});
  span.census.tally.taps.include(2, {first + low, first + high});
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_masks(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
              const __grid_constant__ Overlap overlap, const __grid_constant__ Guard guard,
              int64 first_transform, int64 transforms, Notes* notes) {
  const auto [x, out, weights] = Addresses(notes);
  const Round first(notes, guard, 0);
  if (!first.agenda().needs) return;
  if (guard.rounds.most_scattered && first.agenda().needs & settling) {
    const uint32 words = transforms * tiles_per_transform * guard.rounds.patches.count.value * patch_rows;
    for (uint32 word = blockIdx.x * threads_per_tile + threadIdx.x; word < words;
         word += gridDim.x * threads_per_tile)
      first.reached(0, word) = {};
  }
  // A transform's two tiles share its kernel's segments out.
  const uint32 runs = guard.rounds.mask_words / 32,
               per_tile = runs + ceil_div(guard.rounds.segments, tiles_per_transform);
  for (uint32 item = warp_in_grid(); item < transforms * tiles_per_transform * per_tile;
       item += warps_in_grid()) {
    const uint32 tile = item / per_tile, within = item % per_tile;
    const Round round(notes, guard, tile / tiles_per_transform);
    if (!round.is_unsettled() && !round.is_sparse()) continue;
    if (within < runs) {
      const Span span(x, problem, tiling, overlap, guard, first_transform, notes, tile);
      if (span.tile.kept[0] > 0) mask_samples(span, guard.rounds, 32 * within);
    } else {
      const uint32 which = tile % tiles_per_transform,
                   segment = (within - runs) * tiles_per_transform + which;
      if (segment < guard.rounds.segments)
        measure_segment({x, problem, tiling, overlap, guard, first_transform, notes, tile - which},
                        guard.rounds, weights, segment);
    }
  }
}

// Finishes the transforms that go through memory, a warp for each patch of results, by exact products:
//
//     those of excluded samples    are added to the transform's sums
//     those of all but zeros       find a suspect its witness or replace it, or stand in for a transform
//
// Where windows hold too many such samples, the results are marked for the direct kernel.

#include "fft_store.cuh"
#include "fft_windows.cuh"

// The first word of a patch.
struct Place {
  uint32 transform;
  int plane, word;  // the plane is zero unless the transform is a column of planes
  Position origin;

  DEVICE Place(const Tiling& tiling, const Guard& guard, int64 first_transform, uint32 number)
      : transform(guard.words.quotient(number)),
        plane(guard.words.remainder(number) >> tile_bits - 5),
        word(guard.words.remainder(number) % (1 << tile_bits - 5)),
        origin(tiling.origin(first_transform + transform)) {
    origin.along[depth_axis] += plane;
  }

  DEVICE bool has_results(const Problem& problem, const Overlap& overlap) const {
    const FftTile tile(problem, overlap, origin, 0);
    bool found = plane < overlap.kept[0];
#pragma unroll
    for (int side = 0; side < 3; ++side)
      found &= coordinate(32 * word, side) < tile.kept[side] * side_stride(side);
    return found;
  }
};

DEVICE void finish_patch(const Input* x, Output* out, const Problem& problem, const Overlap& overlap,
                         const Guard& guard, const Weights& weights, const Place& place,
                         const Point* raw_sums, Notes* notes) {
  const int lane = threadIdx.x % warp_size, point = 32 * place.word + lane;
  const Census census(notes, guard, place.transform, place.plane);
  const Windows windows(x, problem, overlap, guard, weights, place.origin, census, place.word);
  Inspection inspection(problem, overlap, guard, place.origin, point, *notes);
  // In a later round, a result keeps its earlier value if the loud samples turn out to be its witness.
  const Deferred due =
      census.is_first() ? Deferred{inspection.kept, infinity<Real>()} : census.earlier().deferred(point);
  Sums sums;

  const auto mark_of = [&](Slots results)->volatile Mark& {  // of the first
    const int bit = __ffsll(results) - 1;
    return notes->marks()[guard.direct_tiling.tile_of(
        inspection.tile(bit / 32).position(point | slot_bits(bit % 32)))];
  };
  const auto settle = [&](Slots results, Slots given_up) {
    for (; given_up; given_up &= given_up - 1) mark_of(given_up) = marked_with_finite_weights;
    Points points;
    for_each_slot(
        [&](int slot, int which) { part(points[slot], which) = convert<Sample>(sums[which][slot].value); });
    inspection.kept =
        results & slots_where([&](int slot, int which) { return !sums[which][slot].has_witness(); });
    write_unpooled(points, inspection, point, out, problem);
  };

  Deferred left = {due.results, infinity<Real>()};
  if (!census.is_sparse()) {
    left = census.deferred(point);
    if (census.any_excluded()) {
      for_each_slot([&](int slot, int which) {
        Point raw = raw_sums[slot_bits(slot) + lane];
        sums[which][slot] = {convert<Wide>(part(raw, which)), due.floor};
      });
      const Real excusing = census.is_first() ? infinity<Real>() : census.earlier().excusing();
      settle(due.results, windows.add<has_excluded>(sums, due.results, excusing));
      left.results &= slots_where([&](int slot, int which) { return sums[which][slot].is_open(); });
    }
    if (census.passes_on()) return;
    // Once a neighbour has given up, the direct kernel will overwrite these anyway.
    Slots unmarked_ones = left.results;
    while (unmarked_ones && mark_of(unmarked_ones) != unmarked) unmarked_ones &= unmarked_ones - 1;
    if (!__any_sync(full_warp_mask, unmarked_ones != 0)) return;
  }
  for_each_slot([&](int slot, int which) { sums[which][slot] = {{}, left.floor}; });
  settle(left.results, windows.add<only_zeros>(sums, left.results, census.excusing()));
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_sparse(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
               const __grid_constant__ Tiling tiling, const __grid_constant__ Overlap overlap,
               const __grid_constant__ Guard guard, const __grid_constant__ Weights weights,
               const Point* __restrict__ scratch, int64 first_transform, int64 transforms, Notes* notes) {
  const int lane = threadIdx.x % warp_size;
  bool any_due = false;
  for (uint32 transform = lane; transform < transforms; transform += warp_size) {
    const Census census(notes, guard, transform);
    any_due |= census.defers_all() || (census.tally.any_unwitnessed && !census.passes_on());
  }
  if (!__any_sync(full_warp_mask, any_due)) return;

  const auto first_word = [](uint32 patch) {
    constexpr uint32 in_a_row = 1 << slot_bit - 5;
    return (patch / in_a_row << thread_bits) * in_a_row + patch % in_a_row;
  };
  const auto is_due = [&](uint32 patch) {
    const Place place(tiling, guard, first_transform, first_word(patch));
    const Census census(notes, guard, place.transform, place.plane);
    const auto any_deferred = [&](const Census& of_round) {
      uint8 flags = 0;
#pragma unroll
      for (int slot = 0; slot < points_per_thread; ++slot)
        flags |= of_round.flags[place.word + slot_bits(slot) / 32];
      return flags & has_unwitnessed;
    };
    if (!census.is_first() && !any_deferred(census.earlier())) return false;
    return (census.defers_all() || (any_deferred(census) && !census.passes_on())) &&
           place.has_results(problem, overlap);
  };
  // Work comes in runs, so neighbouring patches go to different warps. Each looks at 32 of its own at once.
  const uint32 warps = gridDim.x * threads_per_tile / warp_size,
               patches = transforms * guard.words.value >> thread_bits;
  for (uint32 first = (blockIdx.x * threads_per_tile + threadIdx.x) / warp_size; first < patches;
       first += warp_size * warps) {
    const uint32 own = first + lane * warps;
    for (uint32 due = __ballot_sync(full_warp_mask, own < patches && is_due(own)); due; due &= due - 1) {
      const uint32 word = first_word(first + (__ffs(due) - 1) * warps);
      finish_patch(x, out, problem, overlap, guard, weights, {tiling, guard, first_transform, word},
                   scratch + 32 * int64(word), notes);
    }
  }
}

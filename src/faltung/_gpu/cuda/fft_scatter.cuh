// Where samples and taps are both sparse, as with two spike trains, a window would have to search long for a
// sample under a tap. So each listed sample marks the window that it reaches through each listed tap.

#include "fft_span.cuh"

constexpr int taps_per_item = 64;

// A lane takes one sample.
DEVICE void scatter(const Round& round, const Rounds& rounds, uint32 first_sample, uint32 first_tap) {
  const uint32 own = first_sample + threadIdx.x % warp_size;
  if (own >= round.tally.spot_counts[of_samples]) return;
  const Spot sample = round.spots(of_samples)[own];
  const uint32 end = least(first_tap + taps_per_item, round.tally.spot_counts[of_taps]);
#pragma unroll 4
  for (uint32 n = first_tap; n < end; ++n) {
    const Spot tap = round.spots(of_taps)[n];
    const int plane = sample.plane - tap.plane, row = sample.row - tap.row,
              column = sample.column - tap.column;
    if (!Patch::any_holds(rounds, plane, row, column)) continue;
    Reached& reached = round.reached(sample.which, Patch::word_of(rounds, plane, row, column));
    atomicOr(sample.is_loud ? &reached.by_loud : &reached.by_quiet, 1u << column % 32);
  }
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_scatter(const __grid_constant__ Guard guard, int64 transforms, Notes* notes) {
  const uint32 shares = greatest<uint32>(warps_in_grid() / uint32(transforms), 1);  // of each transform
  for (uint32 n = warp_in_grid(); n < shares * transforms; n += warps_in_grid()) {
    const Round round(notes, guard, n / shares);
    if (!round.is_scattered()) continue;
    const uint32 runs = ceil_div(round.tally.spot_counts[of_samples], warp_size),
                 items = runs * ceil_div(round.tally.spot_counts[of_taps], taps_per_item);
    for (uint32 item = n % shares; item < items; item += shares)
      scatter(round, guard.rounds, item % runs * warp_size, item / runs * taps_per_item);
  }
}

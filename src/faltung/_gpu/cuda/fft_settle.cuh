// Settles what bits alone can tell, for transforms that went through memory. A thread takes a word of
// results, and dilates the samples' masks by the weights' support. A window that holds
//
//     a NaN                     is NaN
//     only zeros                is zero
//     the loudest group         stands, under the fade exception
//     another excluded sample   is listed for `fft_sparse`, like any that still lacks a witness

#include "fft_span_dilate.cuh"
#include "store.cuh"

struct Verdict {
  uint32 nans = 0, zeros = 0, raw = 0;  // results to write
  uint32 faint = 0;
  Chore chore = {};
};

DEVICE Verdict judge(const Dilation& windows) {
  const Span& span = windows.span;
  const Census& census = span.census;
  const int index = index_of(windows.plane, windows.row, windows.column);
  uint32 due = span.kept(windows.plane, windows.row, windows.column);
  if (due && !census.is_first()) due = census.earlier().pending(index, span.which);
  Verdict verdict;
  if (!due) return verdict;
  const uint32 suspects = census.is_sparse() ? due : census.pending(index, span.which);
  uint32& pending = verdict.chore.pending = suspects;
  // Many rows of windows are quicker to search together for a few samples.
  if (census.is_sparse() && patch_rows > 1) return verdict;

  if (census.tally.any_spoiled && census.is_first()) verdict.nans = windows.holding(not_a_number, due);
  pending &= ~verdict.nans;
  verdict.zeros = pending & ~windows.holding(nonzero, pending);
  pending &= ~verdict.zeros;
  if (census.is_sparse()) return verdict;

  if (census.any_excluded()) {
    const uint32 open = due & ~verdict.nans & ~verdict.zeros;
    verdict.chore.touched = windows.holding(excluded, open);
    verdict.raw = open & ~verdict.chore.touched;
  }
  if (pending && census.may_excuse()) pending &= ~windows.holding(loud, pending);
  if (suspects && census.has_later()) {
    census.particulars(index).pending[span.which] = pending;
    const uint32 crowded = pending ? pending & windows.crowded() : 0;
    verdict.faint = crowded && !census.may_excuse() ? crowded & ~windows.holding(loud, crowded) : crowded;
  }
  return verdict;
}

// The warp writes each lane's word in turn, so that stores coalesce.
DEVICE void write_verdicts(const Dilation& windows, const Verdict& verdict, Point* scratch, Output* out,
                           const Problem& problem) {
  constexpr int in_flight = 4;
  const Span& span = windows.span;
  const int lane = threadIdx.x % warp_size;
  const Epilogue epilogue(problem, span.tile.origin);
  const uint32 written = verdict.nans | verdict.zeros | verdict.raw;
  const uint32 writers = __ballot_sync(full_warp_mask, written != 0);
  const Index row_offset = offset_of<&Axis::out_step>(problem, span.result(windows.plane, windows.row, 0));
  const int index = index_of(windows.plane, windows.row, windows.column);
#pragma unroll 1
  for (int base = 0; base < warp_size; base += in_flight) {
    if (!(writers >> base & (1 << in_flight) - 1)) continue;
    const auto bit = [&](uint32 word, int i) { return from_lane(word, base + i) >> lane & 1; };
    Sample sums[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const int own = from_lane(index, base + i) + lane;
      sums[i] = bit(verdict.raw, i) ? span.raw(scratch, own) : Sample{};
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (bit(verdict.nans, i)) sums[i] = sums[i] * infinity<Real>();
      const Index column = (from_lane(windows.column, base + i) + lane) / side_stride(2);
      const Index offset = from_lane(row_offset, base + i) + column * out_column_step(problem);
      if (bit(written, i)) put(problem, out + offset, epilogue(convert<Accumulator>(sums[i])));
    }
  }
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_settle(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
               const __grid_constant__ Overlap overlap, const __grid_constant__ Guard guard,
               Point* __restrict__ scratch, int64 first_transform, int64 transforms, Notes* notes) {
  const auto [x, out, weights] = Addresses(notes);
  Agenda& agenda = Round(notes, guard, 0).agenda();
  if (!agenda.any_unsettled) return;
  const Rounds& rounds = guard.rounds;
  const int lane = threadIdx.x % warp_size;
  // A tile's words fill whole warps.
  const uint32 words = transforms * tiles_per_transform * rounds.patches.value * patch_rows;
  for (uint32 word = warp_in_grid() * warp_size + lane; word < words; word += warps_in_grid() * warp_size) {
    const Patch patch(rounds, word / patch_rows);
    const Span span(x, problem, tiling, overlap, guard, first_transform, notes, patch.tile);
    if (!span.census.is_unsettled() || span.tile.kept[0] == 0) continue;
    const Dilation windows = {span, rounds, patch.plane, patch.row + lane % patch_rows, patch.column};
    const Verdict verdict = judge(windows);
    write_verdicts(windows, verdict, scratch, out, problem);

    const uint32 faint = sum_lanes(__popc(verdict.faint));
    if (faint && lane == 0 && span.census.tally.faint < rounds.least_faint) {
      if (atomicAdd(&span.census.tally.faint, faint) + faint >= rounds.least_faint)
        agenda.any_passed_on = true;
    }
    const bool is_listed = sum_lanes<patch_rows>(int(verdict.chore.touched || verdict.chore.pending));
    if (is_listed) notes->at<Chore>(rounds.chores_at)[word] = verdict.chore;
    const uint32 listing = __ballot_sync(full_warp_mask, is_listed && lane % patch_rows == 0);
    uint32 place = listing && lane == 0 ? atomicAdd(&agenda.listed, uint32(__popc(listing))) : 0;
    place = from_lane(place, 0) + __popc(listing & bits_between(0, lane));
    if (listing >> lane & 1) notes->at<uint32>(rounds.list_at)[place] = word / patch_rows;
  }
}

// Settles what bits alone can tell, for transforms that went through memory. A thread takes a word of
// results, and dilates the samples' masks by the weights' support. A window that holds
//
//     a NaN                     is NaN
//     only zeros                is zero
//     the loudest group         stands, under the fade exception
//     another excluded sample   is listed for `fft_sparse`, like any that still lacks a witness
//
// Most walks end at once. But at the edge of a silence some windows are empty, and to show that takes the
// whole kernel. Along a line, such *hard* words are left to a second launch, in which several lanes share
// each.

#include "fft_span_dilate.cuh"
#include "store.cuh"

struct Verdict {
  uint32 nans = 0, zeros = 0, raw = 0;  // results to write
  uint32 suspects = 0, over_quiet = 0;
  Chore chore = {};
};

// Of the 32 words that a warp takes together, a bit for each that is hard.
struct alignas(8) HardRun {
  uint32 number, words;
};

// Of the results that are `due`. The whole warp must call it.
DEVICE Verdict judge(Dilation& windows, uint32 due) {
  const Span& span = windows.span;
  const Census& census = span.census;
  const int index = index_of(windows.plane, windows.row, windows.column);
  if (due && !census.is_first()) due = census.earlier().pending(index, span.which);
  Verdict verdict;
  uint32& pending = verdict.chore.pending = verdict.suspects = due ? census.pending(index, span.which) : 0;

  if (census.tally.any_spoiled && census.is_first()) verdict.nans = windows.holding(not_a_number, due);
  pending &= ~verdict.nans;
  verdict.zeros = pending & ~windows.holding(nonzero, pending);
  pending &= ~verdict.zeros;

  if (census.any_excluded()) {
    const uint32 open = due & ~verdict.nans & ~verdict.zeros;
    verdict.chore.touched = windows.holding(excluded, open);
    verdict.raw = open & ~verdict.chore.touched;
  }
  // Loud samples excuse a result, or else keep it from the next round.
  const uint32 crowded = pending && census.has_later() ? pending & windows.crowded() : 0;
  const uint32 asked = census.may_excuse() ? pending : crowded;
  const uint32 under_loud = census.tally.any_quiet ? windows.holding(loud, asked) : asked;
  if (census.may_excuse()) pending &= ~under_loud;
  verdict.over_quiet = crowded & ~under_loud;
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
  const bool is_in_line =
      patch_rows * side_stride(2) == 1 && windows.column == from_lane(windows.column, 0) + 32 * lane;
  if (!__any_sync(full_warp_mask, !is_in_line || verdict.zeros != ~0u)) {  // a long silence
    Output* first = out + row_offset + (windows.column - 31 * lane) * out_column_step(problem);
#pragma unroll 8
    for (int word = 0; word < warp_size; ++word)
      put(problem, first + 32 * word * out_column_step(problem), epilogue(Accumulator{}));
    return;
  }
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

// Notes what the verdicts leave to the next round, and to `fft_sparse`. The whole warp must call it.
DEVICE void pass_on(const Dilation& windows, const Verdict& verdict) {
  const Census& census = windows.span.census;
  if (verdict.suspects && census.has_later()) {
    Particulars& own = census.particulars(index_of(windows.plane, windows.row, windows.column));
    own.pending[windows.span.which] = verdict.chore.pending;
  }
  const uint32 count = sum_lanes(__popc(verdict.over_quiet)), enough = windows.rounds.least_quiet;
  if (count && threadIdx.x % warp_size == 0 && census.tally.over_quiet < enough) {
    if (atomicAdd(&census.tally.over_quiet, count) + count >= enough) census.agenda().any_passed_on = true;
  }
}

// Lists the patches that have a chore or a hard word, and the hard words. The whole warp must call it.
DEVICE void list(uint32 word, const Chore& chore, bool is_hard, const Rounds& rounds, Agenda& agenda,
                 Notes* notes) {
  const int lane = threadIdx.x % warp_size;
  const bool is_listed = sum_lanes<patch_rows>(int(chore.touched || chore.pending || is_hard));
  if (is_listed) notes->at<Chore>(rounds.chores_at)[word] = chore;
  const uint32 listing = __ballot_sync(full_warp_mask, is_listed && lane % patch_rows == 0);
  uint32 place = listing && lane == 0 ? atomicAdd(&agenda.listed, uint32(__popc(listing))) : 0;
  place = from_lane(place, 0) + __popc(listing & bits_between(0, lane));
  if (listing >> lane & 1) notes->at<uint32>(rounds.list_at)[place] = word / patch_rows;

  const uint32 hard = __ballot_sync(full_warp_mask, is_hard);
  if (!hard || lane > 0) return;
  notes->at<HardRun>(rounds.hard_at)[atomicAdd(&agenda.hard_runs, 1u)] = {word / warp_size, hard};
  atomicAdd(&agenda.hard_words, uint32(__popc(hard)));
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_settle(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
               const __grid_constant__ Overlap overlap, const __grid_constant__ Guard guard,
               Point* __restrict__ scratch, int64 first_transform, int64 transforms, int64 is_second,
               Notes* notes) {
  const auto [x, out, weights] = Addresses(notes);
  Agenda& agenda = Round(notes, guard, 0).agenda();
  if (!(agenda.needs & settling)) return;
  const Rounds& rounds = guard.rounds;
  const bool takes_hard = patch_rows == 1 && is_second;
  // As many lanes to a hard word as keep the card busy. A tile's words fill whole warps.
  const uint32 spare = takes_hard ? 4 * warps_in_grid() * warp_size / greatest(agenda.hard_words, 1u) : 1;
  const uint32 lane = threadIdx.x % warp_size, lane_bits = least(31 - __clz(spare | 1), 5),
               lanes = 1 << lane_bits;
  const uint32 runs =
      takes_hard ? agenda.hard_runs
                 : transforms * tiles_per_transform * rounds.patches.count.value * patch_rows / warp_size;
  for (uint32 item = warp_in_grid(); item < runs << lane_bits; item += warps_in_grid()) {
    const HardRun run =
        takes_hard ? notes->at<HardRun>(rounds.hard_at)[item >> lane_bits] : HardRun{item, ~0u};
    const uint32 member = (item * warp_size + lane >> lane_bits) % warp_size,
                 word = run.number * warp_size + member;
    const bool is_due = run.words >> member & 1;
    if (!__any_sync(full_warp_mask, is_due)) continue;
    const Patch patch(rounds, word / patch_rows);
    const Span span(x, problem, tiling, overlap, guard, first_transform, notes, patch.tile);
    if (!span.census.is_unsettled() || span.tile.kept[0] == 0) continue;
    const int row = patch.row + word % patch_rows;
    Dilation windows = {
        span, rounds, patch.plane, row, patch.column, int(lanes), takes_hard ? unlimited_steps : steps_alone};
    Verdict verdict = judge(windows, is_due ? span.kept(patch.plane, row, patch.column) : 0);
    const bool is_hard = patch_rows == 1 && windows.steps_left < 0,
               delivers = is_due && !is_hard && lane % lanes == 0;
    if (!delivers) verdict = {};
    write_verdicts(windows, verdict, scratch, out, problem);
    pass_on(windows, verdict);
    if (!takes_hard) list(word, verdict.chore, is_hard, rounds, agenda, notes);
    if (takes_hard && delivers) notes->at<Chore>(rounds.chores_at)[word] = verdict.chore;
  }
}

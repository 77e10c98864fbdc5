// Finishes the patches that `fft_settle` listed, a warp or a few for each, by exact products:
//
//     those of excluded samples    are added to the transform's sums
//     those of all but zeros       find a suspect its witness, or replace it
//
// Where windows hold too many such samples, the results are marked for the direct kernel.

#include "fft_windows.cuh"
#include "store.cuh"

template <class Visit>
DEVICE void for_each_row(uint32 rows, Visit visit) {
#pragma unroll
  for (int row = 0; row < patch_rows; ++row) {
    if (rows >> row & 1) visit(row);
  }
}

// While warps are to spare, several share the results of a patch: by rows first, and then by columns.
struct Portion {
  uint32 number, count;

  // A bit for each row in which this lane's result is one of them.
  DEVICE uint32 rows() const {
    uint32 found = 0;
    for_each_row(~0u, [&](int row) {
      found |= ((threadIdx.x % warp_size * patch_rows + row & count - 1) == number) << row;
    });
    return found;
  }
};

// A warp at work on one patch. A lane's results are a column of it, with a bit for each row.
struct Finisher {
  const Span& span;
  const Patch& patch;
  Point* scratch;
  Output* out;
  const Problem& problem;
  const Guard& guard;
  const Weights& weights;
  Notes* notes;
  const int lane = threadIdx.x % warp_size;

  DEVICE void run(const Chore* chores, Portion portion) const {
    uint32 touched = 0, pending = 0;
    for_each_row(~0u, [&](int row) {
      const Chore chore = chores[row];
      touched |= (chore.touched >> lane & 1) << row, pending |= (chore.pending >> lane & 1) << row;
    });
    const uint32 own = portion.rows();
    touched &= own, pending &= own;
    // First the excluded samples, then all.
#pragma unroll 1
    for (Kind kind = excluded;; kind = nonzero) {
      pending &= ~add(kind, kind == excluded ? touched : pending);
      if (kind == nonzero || span.census.passes_on()) return;
    }
  }

  // Returns those of `wanted` that need no more.
  DEVICE uint32 add(Kind kind, uint32 wanted) const {
    uint32 rows = wanted;
    // Once a neighbour has given up, the direct kernel will overwrite these anyway.
    while (kind == nonzero && rows && is_marked(__ffs(rows) - 1)) rows &= rows - 1;
    if (!__any_sync(full_warp_mask, rows != 0)) return 0;
    const int cost_of_solid = patch_rows > 1 && is_on_a_rim() ? guard.rounds.cost_of_solid : 1;
    const Windows windows(span, guard.rounds, weights, patch, cost_of_solid);
    Sums sums;
    uint32 overflowed = 0;
    for_each_row(rows, [&](int row) {
      if (kind == excluded && !windows.has_few_taps())
        sums[row].value = convert<Wide>(span.raw(scratch, index(row) + lane));
      // The transform's part has overflowed, and an excluded sample might have brought the sum back.
      overflowed |= !is_finite(sums[row].value) << row;
      sums[row].margin = floor(kind, row);
    });
    // The samples are tried first, but only for about as long as the results would take one by one.
    const int steps = windows.steps_one_by_one(wanted), most = guard.rounds.most_products;
    const Real excusing = has_value(kind) ? valued(kind).excusing() : infinity<Real>();
    const uint32 given_up = windows.add(kind, sums, wanted, rows, least(2 * steps, most), excusing);
    uint32 done = given_up;
    for_each_row(rows & ~given_up, [&](int row) {
      if (!sums[row].is_open()) done |= 1u << row;
      if (!sums[row].has_witness()) write(row, sums[row].value);
    });
    const bool goes_one_by_one = patch_rows > 1 && steps * cost_of_solid <= most;
    if (goes_one_by_one) sum_one_by_one(windows, kind, given_up);
    mark(overflowed | (goes_one_by_one ? 0 : given_up));
    return done;
  }

  // Whether a window has a zero under its heaviest tap. Elsewhere, a solid run soon gives a witness.
  DEVICE bool is_on_a_rim() const {
    const int32(&tap)[3] = guard.heaviest_tap;
    const Input* row = span.samples(patch.plane + tap[0], patch.row + lane % patch_rows + tap[1]);
    return __any_sync(full_warp_mask, is_zero(span.sample(row, patch.column + lane + tap[2])));
  }

  DEVICE void sum_one_by_one(const Windows& windows, Kind kind, uint32 rows) const {
#pragma unroll 1
    for (int row = 0; row < patch_rows; ++row) {
      for (uint32 due = __ballot_sync(full_warp_mask, rows >> row & 1); due; due &= due - 1) {
        const Sum sum = windows.sum_of(row, __ffs(due) - 1, floor(kind, row));
        if (lane == __ffs(due) - 1 && !sum.has_witness()) write(row, sum.value);
      }
    }
  }

  // A result may keep the value that it has, from this round or the last, if such samples are its witness.
  DEVICE bool has_value(Kind kind) const { return kind == nonzero || !span.census.is_first(); }
  DEVICE Census valued(Kind kind) const { return kind == nonzero ? span.census : span.census.earlier(); }
  DEVICE Real floor(Kind kind, int row) const {
    return has_value(kind) ? valued(kind).floor(index(row)) : infinity<Real>();
  }

  // These two are computed anew at each use, or every row's would wait in registers beside the sums.
  DEVICE int index(int row) const { return index_of(patch.plane, patch.row + row, opaque(patch.column)); }
  DEVICE Position result(int row) const {
    return span.result(opaque(patch.plane), opaque(patch.row) + row, opaque(patch.column) + lane);
  }

  DEVICE uint32 direct_tile(int row) const { return guard.direct_tiling.tile_of(result(row)); }

  DEVICE bool is_marked(int row) const {
    return static_cast<volatile Mark*>(notes->marks())[direct_tile(row)];
  }

  DEVICE void mark(uint32 rows) const {
#pragma unroll 1
    for (; rows; rows &= rows - 1) notes->mark(direct_tile(__ffs(rows) - 1));
  }

  DEVICE void write(int row, Wide sum) const {
    put(problem, out + offset_of<&Axis::out_step>(problem, result(row)),
        Epilogue(problem, span.tile.origin)(convert<Accumulator>(sum)));
  }
};

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_sparse(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
               const __grid_constant__ Overlap overlap, const __grid_constant__ Guard guard,
               Point* __restrict__ scratch, int64 first_transform, Notes* notes) {
  const auto [x, out, weights] = Addresses(notes);
  Agenda& agenda = Round(notes, guard, 0).agenda();
  const uint32 warps = warps_in_grid(), lane = threadIdx.x % warp_size;
  const uint32 portion_bits =
                   patch_rows == 1 ? 0 : least(31 - __clz(warps / greatest(agenda.listed, 1u) | 1), 6),
               portions = 1 << portion_bits, listed = agenda.listed << portion_bits;
  const Chore* chores = notes->at<Chore>(guard.rounds.chores_at);
  const auto is_due = [&](uint32 number) {
    const bool passes_on =
        Round(notes, guard, Patch(guard.rounds, number).tile / tiles_per_transform).passes_on();
    bool found = false;
    for_each_row(~0u, [&](int row) {
      const Chore chore = chores[number * patch_rows + row];
      found |= chore.touched || (chore.pending && !passes_on);
    });
    return found;
  };
  // Costs differ, so warps take turns as they finish. Work comes in runs, so a turn's patches lie far apart.
  constexpr int turns_per_warp = 8;
  const uint32 turns = greatest<uint32>(least(listed, turns_per_warp * warps), ceil_div(listed, warp_size));
  const auto next_turn = [&] {
    return warps + from_lane(lane == 0 ? atomicAdd(&agenda.turns_taken, 1u) : 0, 0);
  };
  for (uint32 turn = warp_in_grid(); turn < turns; turn = next_turn()) {
    const uint32 place = turn + lane * turns;
    const uint32 own = place < listed ? notes->at<uint32>(guard.rounds.list_at)[place >> portion_bits] : 0;
    for (uint32 due = __ballot_sync(full_warp_mask, place < listed && is_due(own)); due; due &= due - 1) {
      const uint32 number = from_lane(own, __ffs(due) - 1);
      const Patch patch(guard.rounds, number);
      const Portion portion = {from_lane(place, __ffs(due) - 1) & portions - 1, portions};
      const Span span(x, problem, tiling, overlap, guard, first_transform, notes, patch.tile);
      Finisher{span, patch, scratch, out, problem, guard, weights, notes}.run(chores + number * patch_rows,
                                                                              portion);
    }
  }
}

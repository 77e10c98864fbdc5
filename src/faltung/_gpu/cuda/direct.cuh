// Direct correlation, one tile of a plane at a time.
//
//     x --stage--> patch in shared memory --accumulate--> sums in registers --finish--> out
//
// A small kernel is one unrolled tap block. A large one is cut into panels, each staged with its own patch,
// and a panel into tap blocks. Each is summed apart, which keeps every chain of additions short.

#include "fft_notes.cuh"
#include "patch.cuh"
#include "tap_block.cuh"
#include "taps.cuh"

using Samples = Patch<Config::patch_rows, Config::patch_columns>;

constexpr int tap_block_pitch = round_up(tap_block_size, weights_per_chunk);
constexpr int tap_blocks_down = Config::tap_blocks_down;  // in a panel
constexpr int tap_blocks_across = Config::tap_blocks_across;
constexpr bool in_one_tap_block = tap_blocks_down * tap_blocks_across == 1 && !Config::many_panels;

using Taps = TapsArgument<tap_block_size>;

struct Workspace {
  union {
    Samples::Buffer patch;
    StoreBuffer store_buffer;
  };
  StagedTaps<tap_blocks_down * tap_blocks_across * tap_block_pitch> taps;

  DEVICE const Accumulator* own_corner() const {
    return patch.at + own_row() * Down::stride * pitch + own_column() * Across::stride;
  }
};

struct Teams {
  Workspace workspaces[Config::tiles_per_block];
};

struct TeamTakingTurns : Teams {
  alignas(16) uint32 next[2];  // a slow warp may still be reading the last
};

using Shared = Either<Config::takes_marks, TeamTakingTurns, Teams>;

DEVICE PartialSums sum_tap_block(const Input* x, const Problem& problem, const Taps& taps,
                                 const Position& origin, Workspace& shared) {
  Samples(problem, origin).stage(shared.patch, Plane(x, problem, origin, 0));
  const Weight* weights = dense_taps<1, Down::taps, Across::taps>(problem, taps, origin, shared.taps.at);
  await_copies();
  __syncthreads();
  PartialSums partial;
  accumulate<Down, Across, pitch>(partial.sums, shared.own_corner(), weights);
  if (Config::exact_integer || problem.weights_are_safe || partial.sums.is_finite()) return partial;
  PartialSums redone;  // in local memory, unlike `partial`
  redo_tap_block(redone, shared.own_corner(), weights, 1);
  return redone;
}

// Whether the staged patch can add anything. Runs of zeros are common, and skipping them is exact.
DEVICE bool any_nonzero(const Workspace& shared, bool weights_finite) {
  const bool found = any_in_share(shared.patch, [](Accumulator sample) { return !is_zero(sample); });
  return __syncthreads_or(found || !weights_finite);
}

// The weights of the panel whose first tap is (plane, row, column), in tap blocks. Returns whether this
// thread's share of them is finite.
DEVICE bool stage_weights(const Problem& problem, const Weights& weights, const Position& origin, Index plane,
                          Index row, Index column, Workspace& shared) {
  constexpr int count = tap_blocks_down * tap_blocks_across * tap_block_size;
  bool finite = true;
#pragma unroll 8
  for (int first = 0; first < count; first += threads_per_tile) {
    const int n = least<int>(first + threadIdx.x, count - 1);
    const int tap_block = n / tap_block_size, tap = n % tap_block_size;
    const Weight weight =
        weight_at(problem, weights, origin, plane,
                  row + tap_block / tap_blocks_across * Down::taps + tap / Across::taps,
                  column + tap_block % tap_blocks_across * Across::taps + tap % Across::taps);
    if (n == first + threadIdx.x) shared.taps.at[tap_block * tap_block_pitch + tap] = weight;
    finite &= is_finite(weight);
  }
  return finite;
}

// The panel whose first tap is (plane, row, column).
DEVICE PartialSums sum_panel(const Input* x, const Problem& problem, const Weights& weights,
                             const Position& origin, Index plane, Index row, Index column,
                             Workspace& shared) {
  Samples(problem, origin, row * Down::dilation, column * Across::dilation)
      .stage(shared.patch, Plane(x, problem, origin, plane * problem.axes[depth_axis].dilation));
  const bool weights_finite = stage_weights(problem, weights, origin, plane, row, column, shared);
  await_copies();
  __syncthreads();

  PartialSums panel;
  if (Config::many_panels && !any_nonzero(shared, weights_finite)) return panel;
  const Index rows = problem.axes[row_axis].taps - row, columns = problem.axes[column_axis].taps - column;
  const auto for_tap_blocks = [&](auto visit) {
#pragma unroll 1
    for (int down = 0; down < tap_blocks_down && down * Down::taps < rows; ++down) {
#pragma unroll 1
      for (int across = 0; across < tap_blocks_across && across * Across::taps < columns; ++across) {
        const int shift =
            down * Down::taps * Down::dilation * pitch + across * Across::taps * Across::dilation;
        visit(shared.own_corner() + shift,
              shared.taps.at + (down * tap_blocks_across + across) * tap_block_pitch);
      }
    }
  };
  for_tap_blocks([&](const Accumulator* corner, const Weight* weights) {
    Sums partial = {};
    accumulate<Down, Across, pitch>(partial, corner, weights);
    panel.sums += partial;
  });
  bool moderate = true;  // so far from overflow that adding up the panels is safe too
  Sums::for_each([&](int down, int across) { moderate &= is_moderate(panel.sums.at[down][across]); });
  if (Config::exact_integer || moderate) return panel;
  panel = {};
  for_tap_blocks([&](const Accumulator* corner, const Weight* weights) {
    PartialSums partial;
    redo_tap_block(partial, corner, weights, dense_tap_count(problem));
    panel.sums += partial.sums;
    panel.may_overflow |= partial.may_overflow;
  });
  return panel;
}

// The taps that can add anything to a tile, from the start of a panel on.
DEVICE Range live_taps(const Problem& problem, int number, const Position& origin, int sums, int panel,
                       Mark mark) {
  const Axis& axis = problem.axes[number];
  if (mark != marked_with_finite_weights || axis.boundary != constant || !is_zero(problem.cval))
    return {0, axis.taps};
  const Index start = origin.along[number] * axis.stride - axis.left;
  const Range taps = taps_over_x(axis, start, start + (sums - 1) * axis.stride);
  return {taps.first / panel * panel, taps.end};
}

// Whether a weight is NaN, and so every sum. Looking costs next to nothing beside the sums.
OUT_OF_LINE bool any_nan_weight(const Problem& problem, Weights weights, Position origin) {
  if constexpr (!Config::many_panels || is_complex<Accumulator> || Config::exact_integer) return false;
  bool found = false;
#pragma unroll 4
  for (Index tap = threadIdx.x; tap < dense_tap_count(problem); tap += threads_per_tile)
    found |= is_nan(weight_at(problem, weights, origin, tap));
  return __syncthreads_or(found);
}

DEVICE PartialSums sum_panels(const Input* x, const Problem& problem, const Weights& weights,
                              const Position& origin, Mark mark, Workspace& shared) {
  if constexpr (!Config::many_panels) return sum_panel(x, problem, weights, origin, 0, 0, 0, shared);
  constexpr int down = tap_blocks_down * Down::taps, across = tap_blocks_across * Across::taps;
  const Range planes = live_taps(problem, depth_axis, origin, 1, 1, mark),
              rows = live_taps(problem, row_axis, origin, tile_rows, down, mark),
              columns = live_taps(problem, column_axis, origin, tile_columns, across, mark);
  Block<Compensated<Accumulator>, rows_per_thread, columns_per_thread> totals;
  PartialSums all;
  for (Index plane = planes.first; plane < planes.end; ++plane) {
    for (Index row = rows.first; row < rows.end; row += down) {
      for (Index column = columns.first; column < columns.end; column += across) {
        const PartialSums panel = sum_panel(x, problem, weights, origin, plane, row, column, shared);
        Sums::for_each(
            [&](int down, int across) { totals.at[down][across].add(panel.sums.at[down][across]); });
        all.may_overflow |= panel.may_overflow;
        __syncthreads();  // before the next panel overwrites this one
      }
    }
  }
  Sums::for_each([&](int down, int across) { all.sums.at[down][across] = totals.at[down][across].value(); });
  return all;
}

DEVICE void filter_tile(const Input* x, Output* out, const Problem& problem, const Taps& taps,
                        const Position& origin, Mark mark, Workspace& shared) {
  PartialSums tile;
  if constexpr (in_one_tap_block) {
    tile = sum_tap_block(x, problem, taps, origin, shared);
  } else if (mark == marked && any_nan_weight(problem, locate(taps), origin)) {
    Sums::for_each([&](int down, int across) {
      tile.sums.at[down][across] = convert<Accumulator>(infinity<float>() * 0);
    });
  } else {
    tile = sum_panels(x, problem, locate(taps), origin, mark, shared);
  }
  if (tile.may_overflow) repair(tile.sums, x, problem, locate(taps), origin);
  if constexpr (Config::stages_stores) __syncthreads();  // the store buffer takes the patch's place
  store(finished(tile.sums, Epilogue(problem, origin)), OutputTile(out, problem, origin),
        shared.store_buffer);
}

// Calls visit(tile, its mark) for this block's share of the marked tiles, or of all if there are no notes.
// Costs differ, so blocks take turns as they finish. Marks come in runs, so a turn's tiles lie far apart.
template <class Visit>
DEVICE void for_each_marked(Notes* notes, uint32 tiles, Visit visit) {
  if (notes && !notes->any_marked) return;
  constexpr int64 turns_per_block = 8;
  const uint32 turns =
      greatest<int64>(least<int64>(tiles, turns_per_block * gridDim.x), ceil_div(tiles, warp_size));
  uint32(&next)[2] = shared_memory<TeamTakingTurns>().next;
  for (uint32 turn = blockIdx.x, parity = 0; turn < turns; turn = next[parity], parity ^= 1) {
    const int64 own = turn + int64(threadIdx.x % warp_size) * turns;
    for (uint32 due = __ballot_sync(full_warp_mask, own < tiles && (!notes || notes->marks()[own])); due;
         due &= due - 1) {
      const uint32 tile = turn + (__ffs(due) - 1) * turns;
      visit(tile, notes ? notes->marks()[tile] : unmarked);
      __syncthreads();  // before the next tile overwrites this one
    }
    if (turns <= gridDim.x) return;
    if (threadIdx.x == 0) next[parity] = gridDim.x + atomicAdd(&notes->turns_taken, 1u);
    __syncthreads();
  }
}

// Given `notes`, only the tiles that an FFT's guard has marked are filtered. One wave of blocks is launched
// then, and usually finds none.
extern "C" __global__ void __launch_bounds__(threads_per_tile* Config::tiles_per_block,
                                             Config::blocks_per_multiprocessor)
    direct(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
           const __grid_constant__ Tiling tiling, const __grid_constant__ Taps taps, Notes* notes) {
  constexpr int tiles_per_block = Config::tiles_per_block;
  const int team = tiles_per_block == 1 ? 0 : threadIdx.y;
  const auto filter = [&](uint32 tile, Mark mark) {
    filter_tile(x, out, problem, taps, tiling.origin(tile), mark, shared_memory<Shared>().workspaces[team]);
  };
  if constexpr (Config::takes_marks) {
    for_each_marked(notes, tiling.tiles, filter);
  } else {
    // Teams past the end repeat the last tile, because every thread has to reach the barriers.
    filter(least(blockIdx.x * tiles_per_block + team, tiling.tiles - 1), unmarked);
  }
}

// Up-sampling with all phases in one pass, for a few taps in each phase.
//
// A thread keeps the weights of one group of adjacent results in registers, and marches through the groups
// that have the same phases. Each step is a period further down the rows, or a cycle further along a line.
//
//     step 0   | thread 0 | thread 1 | thread 2 | ...      Adjacent threads have adjacent groups, so stores
//     step 1   | thread 0 | thread 1 | thread 2 | ...      coalesce. A group reads each of its samples once.
//
// The samples of some steps are a tile. It lies in shared memory as lines, while the next is on its way.

#include "load.cuh"
#include "store.cuh"

// The problem's last three axes. The channels, and those before the rows, are batch axes.
constexpr int row_axis = rank - 3, column_axis = rank - 2, channel_axis = rank - 1;
constexpr int march_axis = Config::marches_down ? row_axis : column_axis;
constexpr int group = Config::group, channels = Config::channels;
constexpr int window_rows = Config::window_rows, window_columns = Config::window_columns;
using Sums = Packed<Accumulator, group>;

// What `polyphase.py` packs.
struct alignas(16) March {
  const RealOf<Accumulator>* on_zeros;  // to omit NaN: the weight between the samples, by kernel and phase
  Index row_up, column_up, row_phases, column_phases;
  Index columns;              // the results of a row that one step covers, in all blocks
  Index cycle, advance;       // results and samples, from one step to the next
  Index out_step, tile_step;  // the same, in elements of out and of a tile
  Index steps_per_block;      // a long march is shared among blocks
  Index steps_per_tile, line_length;
  Divisor lines_per_step;  // fewer than `advance`, where the windows leave rows out
};

struct Shared {
  Accumulator tiles[2][Config::tile_size];
};

// The first sample under a result's window, and the tap that lies on it.
struct Start {
  Index sample, tap;

  DEVICE Start(const Axis& axis, Index up, Index result) {
    const int64 position = int64(result) * axis.stride - axis.left;
    const int64 first = position / up + (position % up > 0);
    sample = first, tap = first * up - position;
  }
};

// The weights of a group of results, for each sample under any of their windows.
struct Band {
  const Problem& problem;
  const March& march;
  const Weights& weights;
  Position first;
  Index first_row_tap, first_column_tap;  // of the first member, on the first sample

  // Zero for a sample that lies outside this member's own window.
  DEVICE Weight weight(int member, int row, int column) const {
    const Axis &rows = problem.axes[row_axis], &columns = problem.axes[column_axis];
    const Index row_tap = first_row_tap + row * march.row_up;
    const Index column_tap = first_column_tap + column * march.column_up - member * columns.stride;
    const StoredWeight* kernel = opaque(weights.arrays[0] + offset_of<&Axis::kernel_step>(problem, first));
    if (row_tap >= rows.taps || !is_inside(column_tap, columns.taps)) return {};
    return convert<Weight>(kernel[row_tap * rows.tap_step + column_tap * columns.tap_step]);
  }

  // What the member's sum starts from. To `nan="omit"`, the zeros are samples that are present.
  template <class Sum = Accumulator>
  DEVICE Sum initial(int member) const {
    Sum sum = {};
    if constexpr (Config::mask_nan && is_complex<Sum>) {
      const Index taps = problem.axes[row_axis].taps * problem.axes[column_axis].taps;
      const Index kernel = offset_of<&Axis::kernel_step>(problem, first) / taps;
      const Index row = kernel * march.row_phases + first.along[row_axis] % march.row_phases;
      sum.im = march.on_zeros[row * march.column_phases +
                              (first.along[column_axis] + member) % march.column_phases];
    }
    return sum;
  }

  // In a wide type, with zero weights skipped.
  DEVICE Accumulator careful_sum(int member, const Accumulator* samples) const {
    Wide sum = initial<Wide>(member);
#pragma unroll 1
    for (int n = 0; n < window_rows * window_columns && !is_nan(sum); ++n) {
      const int row = n / window_columns, column = n % window_columns;
      const Weight factor = weight(member, row, column);
      const Wide sample = convert<Wide>(samples[row * march.line_length + column * channels]);
      if (!is_zero(factor)) sum = multiply_add(convert<WideOf<Weight>>(factor), sample, sum);
    }
    return convert<Accumulator>(sum);
  }
};

// The band in registers.
struct Filter {
  Weight weights[window_rows][window_columns][group];
  Sums initial;

  DEVICE explicit Filter(const Band& band) {
#pragma unroll
    for (int member = 0; member < group; ++member) {
      initial.at[member] = band.initial(member);
#pragma unroll
      for (int n = 0; n < window_rows * window_columns; ++n) {
        const int row = n / window_columns, column = n % window_columns;
        weights[row][column][member] = band.weight(member, row, column);
      }
    }
  }

  DEVICE Sums operator()(const Accumulator* samples, int line_length) const {
    Sums sums = initial;
#pragma unroll
    for (int n = 0; n < window_rows * window_columns; ++n) {
      const int row = n / window_columns, column = n % window_columns;
      const Accumulator sample = samples[row * line_length + column * channels];
#pragma unroll
      for (int member = 0; member < group; ++member)
        sums.at[member] = multiply_add(weights[row][column][member], sample, sums.at[member]);
    }
    return sums;
  }
};

// Where a block's samples begin, at step 0.
struct Corner {
  const Input* x;
  Index row, column, last_channel;
};

DEVICE void stage_line(const Problem& problem, const Corner& corner, Index row, Index first_column,
                       int length, Accumulator* line) {
  const Axis &rows = problem.axes[row_axis], &columns = problem.axes[column_axis];
  const Input* start = opaque(corner.x + row * rows.x_step);
  const auto sample = [&](Index column, int n) {
    const Index channel = channels == 1 ? 0 : least<Index>(n % channels, corner.last_channel);
    return start + (column * columns.x_step + channel * problem.axes[channel_axis].x_step);
  };
  if (row != outside && first_column >= 0 && first_column + length / channels <= columns.length) {
#pragma unroll 4
    for (int n = threadIdx.x % warp_size; n < length; n += warp_size)
      stage_sample(problem, line + n, sample(first_column + n / channels, n));
    return;
  }
#pragma unroll 1
  for (int n = threadIdx.x % warp_size; n < length; n += warp_size) {
    const Index column = row == outside ? outside : resolve(columns, first_column + n / channels);
    if (column == outside) {
      line[n] = problem.cval;
    } else {
      stage_sample(problem, line + n, sample(column, n));
    }
  }
}

// Each warp takes whole lines.
DEVICE void stage_tile(const Problem& problem, const March& march, const Corner& corner, Index first_step,
                       int steps, Accumulator* tile) {
  const int lines = (steps - 1) * march.lines_per_step.value + window_rows;
#pragma unroll 1
  for (int line = threadIdx.x / warp_size; line < lines; line += Config::threads / warp_size) {
    const Index ahead = (first_step + Index(march.lines_per_step.quotient(line))) * march.advance +
                        Index(march.lines_per_step.remainder(line));
    const Index row = resolve(problem.axes[row_axis], corner.row + (Config::marches_down ? ahead : 0));
    const Index column = corner.column + (Config::marches_down ? 0 : ahead);
    stage_line(problem, corner, row, column, march.line_length, tile + line * march.line_length);
  }
  commit_copies();
}

// The sums that are not finite, again. The others keep their bits, whatever their neighbours hold.
DEVICE void repair(Sums& sums, const Band& band, const Accumulator* samples) {
  Accumulator poison = sums.at[0];
#pragma unroll
  for (int member = 1; member < group; ++member) poison = poison + sums.at[member];
  if (Config::exact_integer || is_finite(poison)) return;
  // Or the compiler would keep all that derives from the taps in registers, for this rare case.
  Band again = band;
  again.first_column_tap = opaque(band.first_column_tap);
#pragma unroll
  for (int member = 0; member < group; ++member) {
    if (!is_finite(sums.at[member])) sums.at[member] = again.careful_sum(member, samples);
  }
}

// Stores the first `count` members, or all of them.
DEVICE void store_group(const Problem& problem, const Epilogue& epilogue, const Sums& sums, Index count,
                        Output* place) {
  Packed<Result, group> results;
#pragma unroll
  for (int member = 0; member < group; ++member) results.at[member] = epilogue(sums.at[member]);
  if (Config::stores_vectors && count >= group) {
    packed<group>(place) = rounded(results);
    return;
  }
#pragma unroll
  for (int member = 0; member < group; ++member) {
    if (member == 0 || member < count)
      put(problem, place + member * problem.axes[column_axis].out_step, results.at[member]);
  }
}

DEVICE Index steps_from(const Problem& problem, const March& march, const Position& first) {
  return (problem.axes[march_axis].outputs - first.along[march_axis] + march.cycle - 1) / march.cycle;
}

extern "C" __global__ void __launch_bounds__(Config::threads, Config::blocks_per_multiprocessor)
    polyphase(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
              const __grid_constant__ Tiling blocks, const __grid_constant__ March march,
              const __grid_constant__ Weights weights) {
  Shared& shared = shared_memory<Shared>();
  const Axis &columns = problem.axes[column_axis], &along_channels = problem.axes[channel_axis];

  // The block's first result at step 0, and its share of the steps.
  const Position origin = blocks.origin(blockIdx.x % blocks.tiles);
  const Start top(problem.axes[row_axis], march.row_up, origin.along[row_axis]);
  const Index begin = blockIdx.x / blocks.tiles * march.steps_per_block;
  const Index end = least(begin + march.steps_per_block, steps_from(problem, march, origin));
  const Index first_channel = origin.along[channel_axis];
  const Corner corner = {
      x + offset_of<&Axis::x_step, row_axis>(problem, origin) + first_channel * along_channels.x_step,
      top.sample, Start(columns, march.column_up, origin.along[column_axis]).sample,
      along_channels.outputs - 1 - first_channel};
  const auto stage = [&](Index step, int buffer) {
    if (step < end)
      stage_tile(problem, march, corner, step, least(end - step, march.steps_per_tile), shared.tiles[buffer]);
  };
  stage(begin, 0);

  // A few lanes of each warp may idle, so that the others' samples lie in different banks.
  const int lane = threadIdx.x % warp_size, slot = threadIdx.x / warp_size * Config::busy_lanes + lane;
  const int own_group = slot / channels, channel = slot % channels;
  Position first = origin;
  first.along[column_axis] += own_group * group;
  first.along[channel_axis] += least<Index>(channel, corner.last_channel);
  const Start start(columns, march.column_up, first.along[column_axis]);
  const Band band = {problem, march, weights, first, top.tap, start.tap};
  const bool is_busy = lane < Config::busy_lanes && own_group < Config::groups_per_block &&
                       channel <= corner.last_channel && first.along[column_axis] < march.columns;
  const Index own_end = is_busy ? least(end, steps_from(problem, march, first)) : 0;
  const int in_line = (start.sample - corner.column) * channels + channel;
  const Filter filter(band);
  const Epilogue epilogue(problem, first);
  Output* place = opaque(out + offset_of<&Axis::out_step>(problem, first) + begin * march.out_step);
  Index rest_of_row =
      columns.outputs - first.along[column_axis] - (Config::marches_down ? 0 : begin * march.cycle);

  int buffer = 0;
#pragma unroll 1
  for (Index step = begin; step < end; step += march.steps_per_tile, buffer ^= 1) {
    await_copies();
    __syncthreads();  // which also tells that all are done with the other buffer
    stage(step + march.steps_per_tile, buffer ^ 1);
    const Accumulator* samples = shared.tiles[buffer] + in_line;
#pragma unroll 1
    for (Index left = least(march.steps_per_tile, own_end - step); left > 0; --left) {
      Sums sums = filter(samples, march.line_length);
      repair(sums, band, samples);
      store_group(problem, epilogue, sums, rest_of_row, place);
      samples += march.tile_step, place += march.out_step;
      if (!Config::marches_down) rest_of_row -= march.cycle;
    }
  }
}

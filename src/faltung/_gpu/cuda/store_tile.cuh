// The store step, for a tile of results in shared memory: pool them, and write them out in coalesced rows.

#pragma once

#include "frame.cuh"
#include "store.cuh"

// The sums that a tile keeps: whole pooling windows.
constexpr int tile_rows = Config::tile_rows, tile_columns = Config::tile_columns;
constexpr int row_pool = Config::row_pool, column_pool = Config::column_pool;

// Where a tile's results go, and how many of them exist.
struct OutputTile {
  const Problem& problem;
  Output* corner;
  Index row_step, column_step;
  int rows, columns;

  DEVICE OutputTile(Output* out, const Problem& problem, const Position& origin) : problem(problem) {
    Position first = origin;
    first.along[depth_axis] /= Config::depth_pool;
    first.along[row_axis] /= row_pool;
    first.along[column_axis] /= column_pool;
    row_step = problem.axes[row_axis].out_step;
    column_step = out_column_step(problem);
    corner = out + (offset_of<&Axis::out_step, column_axis>(problem, first) +
                    first.along[column_axis] * column_step);
    rows = results_from(problem, row_axis, first.along[row_axis], tile_rows / row_pool);
    columns = results_from(problem, column_axis, first.along[column_axis], tile_columns / column_pool);
  }

  // Writes `count` adjacent results, or those of them that exist.
  template <int count>
  DEVICE void put(int row, int column, Packed<Result, count> results) const {
#pragma unroll
    for (int i = 0; i < count; ++i) results.at[i] = Pool<>::leave(results.at[i]);
    Output* first = corner + (row * row_step + column * column_step);
    Packed<Output, count> values;
    if constexpr (Config::has_merge) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const bool exists = row < rows && column + i < columns;
        values.at[i] = stored(results.at[i], exists ? inputs_at(problem, first + i) : Inputs{});
      }
    } else {
      values = rounded(results);
    }
    const bool all_inside = count == 1 || !Config::ragged ? column < columns : column + count <= columns;
    if (row < rows && all_inside) packed<count>(first) = values;
    if (Config::ragged && row < rows && !all_inside && column < columns) {
#pragma unroll
      for (int i = 0; i < count - 1; ++i) {
        if (column + i < columns) first[i] = values.at[i];
      }
    }
  }
};

template <int pitch>
DEVICE void store_tile_unpooled(const Result* results, const OutputTile& target) {
  constexpr int group = Config::out_aligned ? chunk : 1;
#pragma unroll
  for (int down = 0; down < tile_rows; down += threads_down) {
#pragma unroll
    for (int across = 0; across < tile_columns; across += threads_across * group) {
      const int row = down + thread_down(), column = across + thread_across() * group;
      const bool in_tile = (down + threads_down <= tile_rows || row < tile_rows) &&
                           (across + threads_across * group <= tile_columns || column < tile_columns);
      if (in_tile) {
        target.put(row, column, packed<group>(results + row * pitch + column));
      }
    }
  }
}

// Adjacent lanes share a wide window, so that they read adjacent banks.
template <int pitch>
DEVICE void store_tile_pooled(const Result* results, const OutputTile& target) {
  constexpr int lanes = Config::lanes_per_window, teams = threads_per_tile / lanes;
  constexpr int windows_across = tile_columns / column_pool, windows = tile_rows / row_pool * windows_across;
#pragma unroll 2
  for (int first = 0; first < windows; first += teams) {
    const int window = first + threadIdx.x / lanes, lane = threadIdx.x % lanes;
    const int row = window / windows_across, column = window % windows_across;
    Result value = Pool<>::neutral();
    if (window < windows) {
      const Result* corner =
          results + row * row_pool * pitch + column / channels * channels * column_pool + column % channels;
#pragma unroll 4
      for (int down = 0; down < row_pool; ++down) {
        Result line = Pool<>::neutral();
#pragma unroll 8
        for (int across = 0; across < column_pool; across += lanes) {
          if (column_pool % lanes != 0 && across + lane >= column_pool) break;
          line = Pool<>::combine(line, corner[down * pitch + (across + lane) * channels]);
        }
        value = Pool<>::combine(value, line);
      }
    }
    value = reduce_lanes<lanes>(value, Pool<>::combine);
    if (lane == 0) target.put<1>(row, column, {{value}});
  }
}

// `results` have been through `Pool::enter`, and their rows lie `pitch` apart.
template <int pitch>
DEVICE void store_tile(const Result* results, const OutputTile& target) {
  if constexpr (row_pool * column_pool == 1) {
    store_tile_unpooled<pitch>(results, target);
  } else {
    store_tile_pooled<pitch>(results, target);
  }
}

// The store step for the tensor cores. Sums are finished and rounded where they are, and go through shared
// memory to leave in whole vectors.

#pragma once

#include "fragments.cuh"
#include "store.cuh"

using StoreBuffer = Skewed<Output, tile_rows, tile_columns>;

DEVICE void stage_results(const Sums& sums, const Epilogue& epilogue, StoreBuffer& buffer) {
  Output* corner = buffer.at[own_plane()] + StoreBuffer::offset(lane_row()) + lane_column();
#pragma unroll
  for (int strip = 0; strip < fragments_across; ++strip) {
    Packed<Result, 4 * fragments_down> results;
#pragma unroll
    for (int n = 0; n < 4 * fragments_down; ++n)
      results.at[n] = epilogue(sums.strips[strip].at[n / 4].at[n % 4]);
    const auto values = rounded(results);
#pragma unroll
    for (int n = 0; n < 4 * fragments_down; n += 2) {
      Output* place = corner + StoreBuffer::offset(rows_below_lane(n / 4, n / 2 % 2)) + 8 * strip;
      if constexpr (is_same<Output, Half>) {
        *reinterpret_cast<uint32*>(place) = round_to_pair<is_bfloat>(results.at[n], results.at[n + 1]);
      } else {
        packed<2>(place) = {{values.at[n], values.at[n + 1]}};
      }
    }
  }
}

class ResultTile {
 public:
  DEVICE ResultTile(Output* out, const Problem& problem, const Position& origin)
      : row_step(problem.axes[row_axis].out_step),
        column_step(out_column_step(problem)),
        corner(out + (offset_of<&Axis::out_step, column_axis>(problem, origin) +
                      origin.along[column_axis] * column_step)),
        rows(results_from(problem, row_axis, origin.along[row_axis], tile_rows)),
        columns(results_from(problem, column_axis, origin.along[column_axis], tile_columns)) {}

  DEVICE void write_rows(const StoreBuffer& buffer) const {
    using Rows = Sweeps<tile_rows, tile_columns / group>;
    Rows::for_each([&](int row, int item, bool exists) {
      const int column = item * group;
      if (!exists || column >= columns) return;
      Output* top = opaque(corner + (row * row_step + column));
#pragma unroll
      for (int below = 0; below < tile_rows; below += Rows::down) {
        if (below < rows - row)
          *reinterpret_cast<Group*>(top + below * row_step) =
              *reinterpret_cast<const Group*>(buffer.at[0] + column + StoreBuffer::offset(row, below));
      }
    });
  }

  // Each row's groups start where they are aligned in out. What lies before and after them goes singly.
  DEVICE void write_unaligned_rows(const StoreBuffer& buffer) const {
    const auto head_of = [](const Output* line) -> int {
      return -uint32(uint64(line)) / sizeof(Output) % group;
    };
    for_rows<tile_columns / group>(buffer, [&](Output* line, const Output* results, int item, int length) {
      const int column = head_of(line) + item * group;
      const Output* first = results + least(column, tile_columns - group);
      Unaligned<sizeof(Group)> loaded;
      loaded.load(first);
      const Group words = loaded.words(first);
      if (column + group <= length) *reinterpret_cast<Group*>(line + column) = words;
    });
    for_rows<group>(buffer, [&](Output* line, const Output* results, int item, int length) {
      const int head = least(head_of(line), length), late = length - uint32(length - head) % group + item;
      const Output first = results[item], last = results[least(late, tile_columns - 1)];
      if (item < head) line[item] = first;
      if (late < length) line[late] = last;
    });
  }

  // A pair from each of eight planes becomes eight channels of two adjacent pixels.
  DEVICE void write_pixels(const StoreBuffer& buffer) const {
    constexpr int vectors = ceil_div(planes, 8);
    using Rows = Sweeps<tile_rows, tile_columns / 2 * vectors>;
    Rows::for_each([&](int row, int item, bool exists) {
      const int plane = item % vectors * 8, column = item / vectors * 2;
      if (!exists || column >= columns) return;
      Output* top = corner + (row * row_step + column * column_step + plane);
#pragma unroll
      for (int below = 0; below < tile_rows; below += Rows::down) {
        if (below >= rows - row) break;
        const auto pair = [&](int n) {
          return *reinterpret_cast<const uint32*>(buffer.at[plane + n] + column +
                                                  StoreBuffer::offset(row, below));
        };
        Pixel left, right;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          left.at[i] = low_halves(pair(2 * i), pair(2 * i + 1));
          right.at[i] = high_halves(pair(2 * i), pair(2 * i + 1));
        }
        *reinterpret_cast<Pixel*>(top + below * row_step) = left;
        if (column + 1 < columns) *reinterpret_cast<Pixel*>(top + below * row_step + column_step) = right;
      }
    });
  }

 private:
  // Where out is aligned, it divides every step of out, and the length of a row.
  static constexpr int group = Config::out_group;
  using Group = Words<group * sizeof(Output)>;

  const Index row_step, column_step;
  Output* const corner;
  const int rows, columns;  // that exist

  // Calls visit(a row of out, its results, item, how many results exist) for so many items of each row.
  template <int items, class Visit>
  DEVICE void for_rows(const StoreBuffer& buffer, Visit visit) const {
    using Rows = Sweeps<tile_rows, items>;
    Rows::for_each([&](int row, int item, bool exists) {
      if (!exists) return;
      Output* top = opaque(corner + int64(row) * row_step);
#pragma unroll
      for (int n = 0; n < Rows::count; ++n) {
        const int below = n * Rows::down;
        if (Rows::has_row(row, n))
          visit(top + int64(below) * row_step, buffer.at[0] + StoreBuffer::offset(row, below), item,
                below < rows - row ? columns : 0);
      }
    });
  }
};

// No thread may still be reading what `buffer` held before.
DEVICE void store(const Sums& sums, Output* out, const Problem& problem, const Position& origin,
                  StoreBuffer& buffer) {
  stage_results(sums, Epilogue(problem, in_own_plane(origin)), buffer);
  __syncthreads();
  const ResultTile tile(out, problem, origin);
  if constexpr (planes > 1) {
    tile.write_pixels(buffer);
  } else if constexpr (Config::out_aligned) {
    tile.write_rows(buffer);
  } else {
    tile.write_unaligned_rows(buffer);
  }
}

// What becomes of a thread's block of sums: the epilogue, pooling, and the way out to memory.

#pragma once

#include "stencil.cuh"
#include "store_tile.cuh"

constexpr int rows_per_thread = Config::rows_per_thread, columns_per_thread = Config::columns_per_thread;
using Sums = Block<Accumulator, rows_per_thread, columns_per_thread>;
using Results = Block<Result, rows_per_thread, columns_per_thread>;

// The corner of this thread's block within the tile.
DEVICE int own_row() { return thread_down() * rows_per_thread; }
DEVICE int own_column() { return thread_across() * columns_per_thread; }

DEVICE Results finished(const Sums& sums, const Epilogue& epilogue) {
  Results results;
  Sums::for_each(
      [&](int row, int column) { results.at[row][column] = Pool<>::enter(epilogue(sums.at[row][column])); });
  return results;
}

// Where the block holds whole windows and a row of it is one aligned vector, stores coalesce as they are.
DEVICE void store_from_registers(const Results& results, const OutputTile& target) {
  constexpr int windows_across = greatest(columns_per_thread / column_pool, 1);
#pragma unroll
  for (int row = 0; row < rows_per_thread / row_pool; ++row) {
    Packed<Result, windows_across> pooled;
#pragma unroll
    for (int column = 0; column < windows_across; ++column) {
      Result& value = pooled.at[column];
      Block<Result, row_pool, column_pool>::for_each([&](int down, int across) {
        const Result member = results.at[row * row_pool + down][column * column_pool + across];
        value = down + across == 0 ? member : Pool<>::combine(value, member);
      });
    }
    target.put(own_row() / row_pool + row, own_column() / column_pool, pooled);
  }
}

// Otherwise results are staged in shared memory, to go from a block for each thread to a row for each warp.
constexpr int store_pitch = threads_across * columns_per_thread;
using StoreBuffer =
    Packed<Result, Config::stages_stores ? threads_down * rows_per_thread * store_pitch : chunk>;

// No thread may still be reading what `store_buffer` held before.
DEVICE void store(const Results& results, const OutputTile& target, StoreBuffer& store_buffer) {
  if constexpr (Config::stages_stores) {
    results.write<store_pitch>(store_buffer.at + own_row() * store_pitch + own_column());
    __syncthreads();
    store_tile<store_pitch>(store_buffer.at, target);
  } else {
    store_from_registers(results, target);
  }
}

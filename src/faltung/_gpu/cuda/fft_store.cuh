// The store step of an FFT: a transform's kept results go through the guard and the epilogue, and out.

#pragma once

#include "fft_guard.cuh"
#include "store_tile.cuh"

template <class T>
DEVICE Accumulator as_sum(T result) {
  if constexpr (Config::exact_integer) {
    return Accumulator(rint(result));
  } else {
    return convert<Accumulator>(result);
  }
}

// Where a tile's results lie in out, or in shared memory on their way to be pooled.
template <class T>
struct Places {
  T* corner;
  Index steps[3];

  DEVICE T& operator[](int index) const { return corner[offset(index)]; }

  DEVICE T& at(int thread, int slot) const {
    constexpr bool additive = side_stride(0) * side_stride(1) * side_stride(2) == 1;
    return additive ? (corner + offset(thread))[offset(TopPass::slot_bits(slot))]
                    : corner[offset(thread | TopPass::slot_bits(slot))];
  }

 private:
  DEVICE Index offset(int index) const {
    Index offset = 0;
#pragma unroll
    for (int side = 0; side < 3; ++side) offset += coordinate(index, side) / side_stride(side) * steps[side];
    return offset;
  }
};

// Writes every kept result to `places(which tile)`, through `finish`. Ends with a barrier.
template <class PlacesOf, class Finish>
DEVICE void deliver(Points& points, const Inspection& inspection, int thread, PlacesOf places,
                    Finish finish) {
#pragma unroll
  for (int which = 0; which < tiles_per_transform; ++which) {
    const auto target = places(which);
#pragma unroll
    for (int slot = 0; slot < points_per_thread; ++slot) {
      auto* place = &target.at(thread, slot);
      const auto result = finish(as_sum(part(points[slot], which)));
      if (inspection.keeps(slot, which)) *place = result;
    }
  }
  __syncthreads();
}

// Adjacent lanes hold adjacent columns, so results go straight from registers. Returns what overwrites one.
DEVICE auto write_unpooled(Points& points, const Inspection& inspection, int thread, Output* out,
                           const Problem& problem) {
  const Epilogue epilogue(problem, inspection.tile(0).origin);
  const auto finish = [epilogue](Accumulator sum) { return rounded(epilogue(sum)); };
  const auto places = [&inspection, &problem, out](int which) {
    return Places<Output>{
        out + offset_of<&Axis::out_step>(problem, inspection.tile(which).origin),
        {problem.axes[depth_axis].out_step, problem.axes[row_axis].out_step, out_column_step(problem)}};
  };
  deliver(points, inspection, thread, places, finish);
  return [=](int which, int index, Accumulator sum) { places(which)[index] = finish(sum); };
}

DEVICE void store_unpooled(Points& points, const Inspection& inspection, const Input* x, Output* out,
                           const Problem& problem, const Weights& weights) {
  inspection.repair(x, weights, write_unpooled(points, inspection, threadIdx.x, out, problem));
}

// Windows span threads, so results are staged in `store_buffer`, which has room for the whole transform.
DEVICE void store_pooled(Points& points, const Inspection& inspection, const Input* x, Output* out,
                         const Problem& problem, const Weights& weights, Result* store_buffer) {
  constexpr int pitch = side_size(2), tile_size = side_size(1) * pitch;
  const Epilogue epilogue(problem, inspection.tile(0).origin);
  const auto places = [&](int which) {
    return Places<Result>{store_buffer + which * tile_size, {0, pitch, 1}};
  };
  const auto finish = [&](Accumulator sum) { return Pool<>::enter(epilogue(sum)); };
  deliver(points, inspection, threadIdx.x, places, finish);
  inspection.repair(x, weights,
                    [&](int which, int index, Accumulator sum) { places(which)[index] = finish(sum); });
  __syncthreads();
#pragma unroll 1
  for (int which = 0; which < tiles_per_transform; ++which) {
    const FftTile tile = inspection.tile(which);
    OutputTile target(out, problem, tile.origin);
    target.rows = tile.kept[1] / row_pool;
    target.columns = tile.kept[2] / column_pool;
    store_tile_pooled<pitch>(store_buffer + which * tile_size, target);
  }
}

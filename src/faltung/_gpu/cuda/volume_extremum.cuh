// The maximum or minimum over a small box of a volume: the march, in which a plane's own extrema join each of
// the pending ones.

#include "marching.cuh"

using Down = Sweep<rows_per_thread, Config::row_taps>;
using Across = Sweep<columns_per_thread, Config::column_taps, 1, channels, Config::lead>;
using Shared = MarchSpace;

constexpr int pitch = Config::patch_columns;

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    volume_extremum(const Input* __restrict__ x, Output* __restrict__ out,
                    const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
                    const __grid_constant__ Weights) {
  const auto join = [](Accumulator a, Accumulator b) { return extremum(Config::is_maximum, a, b); };
  Hasty care;
  march(x, out, problem, tiling, tiling.origin(blockIdx.x), shared_memory<Shared>(), care,
        [&](const Accumulator* patch, Pending& pending) {
          const Sums plane = extrema<Down, Across, pitch>(patch + own_row() * pitch + own_column(), join);
#pragma unroll
          for (int slot = 0; slot + 1 < depth_taps; ++slot) {
            Sums::for_each([&](int row, int column) {
              pending[slot].at[row][column] = join(pending[slot + 1].at[row][column], plane.at[row][column]);
            });
          }
          pending[depth_taps - 1] = plane;
        });
}

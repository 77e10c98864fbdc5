// Direct correlation of a volume with a small kernel: the march, with one plane of the kernel for each of the
// pending sums.

#include "marching.cuh"

using Down = Sweep<rows_per_thread, Config::row_taps, Config::row_stride, Config::row_dilation>;
using Across = Sweep<columns_per_thread, Config::column_taps, Config::column_stride,
                     Config::column_dilation * channels, Config::lead>;

constexpr int pitch = Config::patch_columns, plane_taps = Down::taps * Across::taps;
using Taps = TapsArgument<depth_taps * plane_taps>;

struct Shared {
  MarchSpace march;
  StagedTaps<depth_taps * plane_taps> taps;
};

template <class Care>
DEVICE void add_plane(const Care&, const Accumulator* patch, const Weight* weights, Pending& pending) {
  const Accumulator* corner = patch + own_row() * Down::stride * pitch + own_column() * Across::stride;
#pragma unroll
  for (int slot = 0; slot < depth_taps; ++slot) {
    // The move up costs nothing: it is the addend of the first multiply-add. A long chain is broken here.
    const bool carries = slot + 1 < depth_taps;
    const int next = carries ? slot + 1 : slot;
    Sums sums = carries && !Config::sums_planes_apart ? pending[next] : Sums{};
    accumulate<Down, Across, pitch, Care::skips_zeros>(sums, corner,
                                                       weights + (depth_taps - 1 - slot) * plane_taps);
    if (carries && Config::sums_planes_apart) sums += pending[next];
    pending[slot] = sums;
  }
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    volume(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
           const __grid_constant__ Tiling tiling, const __grid_constant__ Taps taps) {
  Shared& shared = shared_memory<Shared>();
  const Position origin = tiling.origin(blockIdx.x);
  const Weight* weights =
      dense_taps<depth_taps, Down::taps, Across::taps>(problem, taps, origin, shared.taps.at);

  with_care(x, problem, locate(taps), origin, [&](auto& care) {
    march(x, out, problem, tiling, origin, shared.march, care,
          [&](const Accumulator* patch, Pending& pending) { add_plane(care, patch, weights, pending); });
  });
}

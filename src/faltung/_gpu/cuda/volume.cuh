// Direct correlation of a volume with a small kernel: the march, with one plane of the kernel for each of the
// pending sums.
//
// A zero weight must ignore a NaN. Once a warp meets one, it is *wary* for the rest of its march: it tests
// each weight, and watches for overflow. Its NaN results then need no repair, and other warps pay nothing.

#include "marching.cuh"
#include "overflow.cuh"
#include "taps.cuh"

using Down = Sweep<rows_per_thread, Config::row_taps, Config::row_stride, Config::row_dilation>;
using Across = Sweep<columns_per_thread, Config::column_taps, Config::column_stride,
                     Config::column_dilation * channels, Config::lead>;

constexpr int pitch = Config::patch_columns, plane_taps = Down::taps * Across::taps;
using Taps = TapsArgument<depth_taps * plane_taps>;

struct Shared {
  MarchSpace march;
  StagedTaps<depth_taps * plane_taps> taps;
};

class Step {
 public:
  DEVICE Step(const Problem& problem, const Weight* weights)
      : weights(weights), is_safe(Config::exact_integer || problem.weights_are_safe) {}

  DEVICE bool operator()(const Accumulator* patch, Pending& pending) {
    const Accumulator* corner = patch + own_row() * Down::stride * pitch + own_column() * Across::stride;
    if (!is_wary) {
      // The first sums meet every sample that the others will, and can still be made again.
      add_plane<false>(corner, pending, 0, 1);
      if (is_safe || !__any_sync(full_warp_mask, !pending[0].is_finite())) {
        add_plane<false>(corner, pending, 1, depth_taps);
        return false;
      }
      turn_wary(pending);
    }
    add_plane<true>(corner, pending, 0, depth_taps);
    return may_overflow |= any_huge_sample<Down, Across, pitch>(corner);
  }

 private:
  const Weight* const weights;
  const bool is_safe;
  bool is_wary = false, may_overflow = false;

  template <bool skip_zeros>
  DEVICE void add_plane(const Accumulator* corner, Pending& pending, int first_slot, int end) const {
#pragma unroll
    for (int slot = first_slot; slot < end; ++slot) {
      // The move up costs nothing: it is the addend of the first multiply-add. A long chain is broken here.
      const bool carries = slot + 1 < depth_taps;
      const int next = carries ? slot + 1 : slot;
      Sums sums = carries && !Config::sums_planes_apart ? pending[next] : Sums{};
      accumulate<Down, Across, pitch, skip_zeros>(sums, corner,
                                                  weights + (depth_taps - 1 - slot) * plane_taps);
      if (carries && Config::sums_planes_apart) sums += pending[next];
      pending[slot] = sums;
    }
  }

  DEVICE void turn_wary(const Pending& pending) {
    bool found = false;
#pragma unroll 1
    for (int tap = threadIdx.x % warp_size; tap < depth_taps * plane_taps; tap += warp_size)
      found |= is_huge(weights[tap]);
    is_wary = true, may_overflow = __any_sync(full_warp_mask, found);
#pragma unroll
    for (int slot = 1; slot < depth_taps; ++slot) may_overflow |= !are_moderate(pending[slot]);
  }
};

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    volume(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
           const __grid_constant__ Tiling tiling, const __grid_constant__ Taps taps) {
  Shared& shared = shared_memory<Shared>();
  const Position origin = tiling.origin(blockIdx.x);
  const Weight* weights =
      dense_taps<depth_taps, Down::taps, Across::taps>(problem, taps, origin, shared.taps.at);
  march(x, out, problem, locate(taps), tiling, origin, shared.march, Step(problem, weights));
}

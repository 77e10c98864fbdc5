// Overlap-save in one kernel, for weights that fit a block's tile. x is read once and out written once.
//
//     x --> registers --forward--> * spectrum --inverse--> guard --> out
//
// In a batch of pairs, where each tile has a kernel of its own, the block first transforms that too.

#include "fft_block.cuh"
#include "fft_store.cuh"

struct Shared {
  Exchange exchange;
  Suspects suspects;
  Packed<Point, Config::makes_spectra ? points_per_block : 16 / sizeof(Point)> spectrum;
};

// A launch of few blocks does this for itself, since one more launch would cost as much as it does.
DEVICE void clear_notes(Notes& notes, const Guard& guard) {
  for (uint32 tile = blockIdx.x * block_threads + threadIdx.x; tile < guard.direct_tiling.tiles;
       tile += gridDim.x * block_threads)
    notes.marks()[tile] = unmarked;
  if (threadIdx.x > 0) return;
  notes.at<uint32>(guard.rejected_at)[blockIdx.x] = not_rejected;
  notes.rejected_count = gridDim.x, notes.taken_count = notes.turns_taken = 0, notes.any_marked = false;
}

extern "C" __global__ void __launch_bounds__(block_threads, Config::blocks_per_multiprocessor)
    fft_tile(const Input* __restrict__ x, Output* __restrict__ out, const __grid_constant__ Problem problem,
             const __grid_constant__ Tiling tiling, const __grid_constant__ Overlap overlap,
             const __grid_constant__ Guard guard, const __grid_constant__ Weights weights,
             const Point* __restrict__ spectra, const Energy<double>* __restrict__ weight_energies,
             Notes* notes) {
  Shared& shared = shared_memory<Shared>();
  const Position origin = tiling.origin(blockIdx.x);
  const Index kernel = overlap.kernel_at(origin);
  if (Config::has_probe && !Config::lists_all && notes->at<bool>(guard.skipped_at)[blockIdx.x])
    return Inspection(problem, overlap, guard, origin, threadIdx.x, *notes).reject(blockIdx.x);
  if (Config::lists_all) clear_notes(*notes, guard);
  if (threadIdx.x == 0) shared.suspects.count = 0;

  Points points;
  double weight_energy;
  const Point* spectrum =
      Config::makes_spectra ? shared.spectrum.at : spectra + int64(kernel) * points_per_block;
  if constexpr (Config::makes_spectra) {
    load_weights(points, problem, weights, overlap, kernel, threadIdx.x);
    weight_energy = make_spectrum(points, shared.spectrum.at, shared.exchange);
  }
  load_samples(points, x, problem, overlap, origin, threadIdx.x);
  if constexpr (!Config::makes_spectra) weight_energy = weight_energies[kernel].input;
  const Real level = Config::mask_nan ? balance(points, shared.exchange) : 1;
  scale_points(points, 1, level);
  if constexpr (!Config::exact_integer) note_peak(points, shared.exchange);
  transform_forward(points, shared.exchange);
  const Energy<Real> energy = filter_block(points, spectrum, shared.exchange);

  Inspection inspection(problem, overlap, guard, origin, threadIdx.x, *notes);
  const Findings found = inspection.inspect(
      points, scale_of({energy.input, energy.output}, weight_energy, block_peak(shared.exchange)));
  scale_points(points, 1, 1 / level);
  if constexpr (Config::pool_size == 1) {
    const int most = Config::has_levels ? guard.affordable_suspects : most_suspects;
    write_unpooled(points, inspection, threadIdx.x, out, problem);
    settle(inspection, found, x, problem, weights, shared.suspects, most,
           overwriter(inspection, out, problem));
  } else {
    __syncthreads();  // the store buffer takes the exchange's place
    store_pooled(points, inspection, found, x, out, problem, weights, shared.suspects,
                 reinterpret_cast<Result*>(shared.exchange.points));
  }
}

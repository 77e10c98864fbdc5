// A volume under a kernel of a few planes: FFTs within each plane, and a direct sum along the depth.
//
//     x --stage 0: forward--> scratch --stage 1: sum over planes--> scratch --stage 2: inverse--> out
//
// A tile then needs no halo along the depth, where a 3-D transform of bearable size would be half halo.
// Scratch holds a column of planes for each transform of the batch, in the order of `spectrum_offset`.

#include "fft_block.cuh"
#include "fft_store.cuh"

constexpr int depth_taps = Config::weight_planes;

using Shared = Exchange;

// What a block or thread works on: a column of the batch, and its place there.
struct Column {
  Position origin;
  int planes;
  int64 first;  // of its planes in scratch

  DEVICE Column(const Tiling& tiling, const Overlap& overlap, int64 first_transform, uint32 column)
      : origin(tiling.origin(first_transform + column)),
        planes(overlap.kept[0] + depth_taps - 1),
        first(int64(column) * planes) {}
};

DEVICE void transform_plane(const Input* x, const Problem& problem, const Overlap& overlap,
                            const Column& column, int plane, const Census& census, double weight_energy,
                            Point* scratch, double* energies) {
  Exchange& shared = shared_memory<Shared>();
  Points points;
  load_samples(points, x, problem, overlap, column.origin, threadIdx.x, plane);
  census.take(points, threadIdx.x, weight_energy);
  transform_forward(points, shared);
  write_spectrum(scratch + (column.first + plane) * points_per_block, points);
  const double energy = block_energy(points, shared.wide_energies);  // the unit is not known yet
  if (threadIdx.x == 0) energies[column.first + plane] = energy;
}

// One frequency through all of a column's planes. As in the march, unfinished sums move up one place a step.
DEVICE void sum_planes(Point* frequency, int planes, const Point* spectra) {
  constexpr int burst = 8;  // loads in flight; in place, the compiler cannot move them above the stores
  Point weights[depth_taps], pending[depth_taps] = {};
#pragma unroll
  for (int tap = 0; tap < depth_taps; ++tap) weights[tap] = spectra[tap * points_per_block];
#pragma unroll 1
  for (int first = 0; first < planes; first += burst) {
    Point* here = frequency + int64(first) * points_per_block;
    Point samples[burst];
#pragma unroll
    for (int i = 0; i < burst; ++i) samples[i] = first + i < planes ? here[i * points_per_block] : Point{};
#pragma unroll
    for (int i = 0; i < burst; ++i) {
#pragma unroll
      for (int slot = 0; slot < depth_taps; ++slot) {
        const Point carried = slot + 1 < depth_taps ? pending[least(slot + 1, depth_taps - 1)] : Point{};
        pending[slot] = multiply_add(weights[depth_taps - 1 - slot], samples[i], carried);
      }
      if (first + i >= depth_taps - 1 && first + i < planes)
        here[(i - (depth_taps - 1)) * points_per_block] = pending[0];
    }
  }
}

// The energies of the planes under the kernel, each weighted by its share of the kernel's; and the kernel's.
// The first is zero only if every product is, even where the squares underflow.
DEVICE complex128 weighted_energy(const double* energies, const Energy<double>* weight_energies) {
  const int tap = threadIdx.x % warp_size;
  const double samples = tap < depth_taps ? energies[tap] : 0;
  const double weights = tap < depth_taps ? weight_energies[tap].input : 0, total = sum_lanes(weights);
  return {sum_lanes(samples * (total == 0 ? 0 : weights / total) +
                    (samples != 0 && weights != 0 ? 0x1p-1000 : 0)),
          total};
}

extern "C" __global__ void __launch_bounds__(threads_per_tile, Config::blocks_per_multiprocessor)
    fft_planes(const __grid_constant__ Problem problem, const __grid_constant__ Tiling tiling,
               const __grid_constant__ Overlap overlap, const __grid_constant__ Guard guard, Point* scratch,
               int64 first_transform, double* energies, const Point* __restrict__ spectra,
               const Energy<double>* __restrict__ weight_energies, Notes* notes) {
  const auto [x, out, weights] = Addresses(notes);
  const uint32 blocks_per_column = Config::stage == 0   ? overlap.kept[0] + depth_taps - 1
                                   : Config::stage == 1 ? points_per_block / threads_per_tile
                                                        : overlap.kept[0];
  const Column column(tiling, overlap, first_transform, blockIdx.x / blocks_per_column);
  const int place = blockIdx.x % blocks_per_column;
  const int64 kernel = int64(overlap.kernel_at(column.origin)) * depth_taps;
  const Census census(notes, guard, blockIdx.x / blocks_per_column, Config::stage == 1 ? 0 : place);
  if (Config::stage == 0 ? census.is_idle() : Config::stage == 1 ? census.is_skipped() : census.skips_store())
    return;

  if constexpr (Config::stage == 0) {
    const int tap = threadIdx.x % warp_size;
    const double weight_energy = sum_lanes(tap < depth_taps ? weight_energies[kernel + tap].input : 0);
    transform_plane(x, problem, overlap, column, place, census, weight_energy, scratch, energies);
  } else if constexpr (Config::stage == 1) {
    const int frequency = place * threads_per_tile + threadIdx.x;
    sum_planes(scratch + column.first * points_per_block + frequency, column.planes,
               spectra + kernel * points_per_block + frequency);
  } else {
    Point* plane = scratch + (column.first + place) * points_per_block;
    Points points;
    read_spectrum(plane, [&](int slot, Point value) { points[slot] = value; });
    auto [input, weight_energy] = weighted_energy(energies + column.first + place, weight_energies + kernel);
    // The column's peak may lie in a plane that this one's windows never reach.
    const Real unit = unit_for(sqrt(input) / points_per_block);
    if (unit != 1) {
      const Real per_unit = 1 / unit;
      scale_points(points, per_unit, per_unit);
      input = input * per_unit * per_unit;
    }
    if (const Real per_unit = 1 / unit_of_weights(weight_energy); per_unit != 1)
      scale_points(points, per_unit, per_unit);
    const Energy<Real> energy = invert_block(points, 0, shared_memory<Shared>());
    Position origin = column.origin;
    origin.along[depth_axis] += place;
    store_or_defer(
        points, {problem, overlap, guard, origin, int(threadIdx.x), *notes}, {input, energy.output},
        weight_energy, unit, census, threadIdx.x, x, out, problem, weights,
        [&](int slot, int which) -> Sample& { return raw_sum(plane, threadIdx.x | slot_bits(slot), which); });
  }
}

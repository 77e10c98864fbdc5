// The passes that one block makes over its points, exchanging them through shared memory in between.
//
// Only the exchange next to the first pass crosses warps. So a whole circular correlation has two barriers,
// and between them warps drift apart: some exchange while others multiply.

#pragma once

#include "fft_passes.cuh"

constexpr int block_bits = Config::block_bits, points_per_block = 1 << block_bits;
constexpr int block_threads = points_per_block / points_per_thread;

// A tile that is larger than a block has a box of points for each. See fft_digits.cuh.
constexpr uint32 boxes_per_tile = Config::stored_points / points_per_block;

// In a Hermitian transform, a box may stand for its conjugate too.
DEVICE int copies_of(uint32 box) {
  if constexpr (Config::is_hermitian) {
    constexpr int radix = Config::digit_radix(0);
    const int frequency = box / (boxes_per_tile / (radix / 2 + 1));
    if (frequency > 0 && 2 * frequency < radix) return 2;
  }
  return 1;
}

// One point of padding in every 16 spreads each pass's accesses over all banks.
DEVICE constexpr int padded(int index) { return index + index / 16; }

struct alignas(16) Exchange {
  Point points[padded(points_per_block)];
  Energy<Real> by_warp[block_threads / warp_size];
  double wide_energies[block_threads / warp_size];
  Real peaks[block_threads / warp_size];
};

// The pass that ends below bit `high`. The last takes four bits: with five, the padding would not do.
template <int high>
constexpr int pass_low = high <= 4 ? 0 : greatest(high - thread_bits, 4);
template <int high>
using PassBelow = Pass<pass_low<high>, high>;
using FirstPass = PassBelow<block_bits>;

template <class From>
DEVICE void put_points(const Points& points, Exchange& shared) {
  Point* from = shared.points + padded(From::own_bits(threadIdx.x));
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) from[padded(From::slot_bits(slot))] = points[slot];
}

template <class To>
DEVICE void take_points(Points& points, const Exchange& shared) {
  const Point* to = shared.points + padded(To::own_bits(threadIdx.x));
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) points[slot] = to[padded(To::slot_bits(slot))];
}

// A thread's points in the exchange, where the first pass puts and takes them.
struct StagedPoints {
  Point* first;

  DEVICE explicit StagedPoints(Exchange& shared)
      : first(shared.points + padded(FirstPass::own_bits(threadIdx.x))) {}
  DEVICE Point& operator[](int slot) const { return first[slot * padded(block_threads)]; }
};

// A pass reads and writes the same places, so no thread can overwrite what another has yet to read.
template <class From, class To>
DEVICE void exchange_points(Points& points, Exchange& shared) {
  put_points<From>(points, shared);
  if constexpr (is_same<From, FirstPass> || is_same<To, FirstPass>) {
    __syncthreads();
  } else {
    __syncwarp();
  }
  take_points<To>(points, shared);
}

template <int high = block_bits>
DEVICE void transform_forward(Points& points, Exchange& shared) {
  static_assert(high == block_bits || 1 << high <= warp_size * points_per_thread,
                "a warp holds later passes whole");
  PassBelow<high>::template run<forward>(points, threadIdx.x);
  if constexpr (pass_low<high> > 0) {
    exchange_points<PassBelow<high>, PassBelow<pass_low<high>>>(points, shared);
    transform_forward<pass_low<high>>(points, shared);
  }
}

template <int high = block_bits>
DEVICE void transform_inverse(Points& points, Exchange& shared) {
  if constexpr (pass_low<high> > 0) {
    transform_inverse<pass_low<high>>(points, shared);
    exchange_points<PassBelow<pass_low<high>>, PassBelow<high>>(points, shared);
  }
  PassBelow<high>::template run<inverse>(points, threadIdx.x);
}

// A spectrum is stored as threads hold it, in 16-byte vectors that coalesce.
constexpr int points_per_access = 16 / sizeof(Point);

DEVICE int spectrum_offset(int slot) { return slot * block_threads + threadIdx.x * points_per_access; }

// Calls visit(slot, point) for this thread's points.
template <class Visit>
DEVICE void read_spectrum(const Point* spectrum, Visit visit) {
#pragma unroll
  for (int slot = 0; slot < points_per_thread; slot += points_per_access) {
    const auto vector = packed<points_per_access>(spectrum + spectrum_offset(slot));
#pragma unroll
    for (int i = 0; i < points_per_access; ++i) visit(slot + i, vector.at[i]);
  }
}

DEVICE void write_spectrum(Point* spectrum, const Points& points) {
#pragma unroll
  for (int slot = 0; slot < points_per_thread; slot += points_per_access) {
    Packed<Point, points_per_access> vector;
#pragma unroll
    for (int i = 0; i < points_per_access; ++i) vector.at[i] = points[slot + i];
    packed<points_per_access>(spectrum + spectrum_offset(slot)) = vector;
  }
}

// This thread's sum of squares. It is zero only if every point is, even where the squares underflow.
template <class T>
DEVICE T energy_of(const Points& points) {
  T real = 0, imaginary = 0;
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) {
    real = multiply_add(T(points[slot].re), T(points[slot].re), real);
    imaginary = multiply_add(T(points[slot].im), T(points[slot].im), imaginary);
  }
  if (real + imaginary != 0) return real + imaginary;
  Real size = 0;
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) size += fabs(points[slot].re) + fabs(points[slot].im);
  return size == 0 ? 0 : sizeof(T) == 4 ? 0x1p-126 : 0x1p-1000;
}

// The block's total of what its warps left in `by_warp` before a barrier.
DEVICE Energy<Real> block_total(const Exchange& shared) {
  Energy<Real> total = {};
#pragma unroll
  for (const Energy<Real>& part : shared.by_warp)
    total = {total.input + part.input, total.output + part.output};
  return total;
}

// The block's sum of squares, which may need a double's range. The whole block must call it.
DEVICE double block_energy(const Points& points, double (&by_warp)[block_threads / warp_size]) {
  double energy = sum_lanes(energy_of<Real>(points));
  if (sizeof(Real) == 4 && energy != 0 && !(energy > 0x1p-80 && energy < 0x1p127))
    energy = sum_lanes(energy_of<double>(points));
  if (threadIdx.x % warp_size == 0) by_warp[threadIdx.x / warp_size] = energy;
  __syncthreads();
  const int lane = threadIdx.x % warp_size;
  return sum_lanes(lane < block_threads / warp_size ? by_warp[lane] : 0);
}

// Turns weights into the spectrum that `filter_block` reads, and returns their sum of squares. Each thread
// will read only what it wrote.
DEVICE double make_spectrum(Points& points, Point* spectrum, Exchange& shared) {
  constexpr Real normalize = 1.0 / Config::tile_points;
  transform_forward(points, shared);
  const double energy = block_energy(points, shared.wide_energies) * normalize;
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) points[slot] = conjugate(points[slot]) * normalize;
  write_spectrum(spectrum, points);
  return energy;
}

// Before a transform: notes the size of the warp's largest sample.
DEVICE void note_peak(const Points& points, Exchange& shared) {
  Real peak = 0;
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) peak = fmax(peak, size_of(points[slot]));
  peak = max_lanes(peak);
  if (threadIdx.x % warp_size == 0) shared.peaks[threadIdx.x / warp_size] = peak;
}

// After it.
DEVICE Real block_peak(const Exchange& shared) {
  Real peak = 0;
#pragma unroll
  for (Real each : shared.peaks) peak = fmax(peak, each);
  return peak;
}

// The inverse transform. Returns the block's totals of `warp_input`, and of the points' squares before it: by
// Parseval's theorem those tell the guard the size of the results, with no barrier of their own.
DEVICE Energy<Real> invert_block(Points& points, Real warp_input, Exchange& shared) {
  const Real output = sum_lanes(energy_of<Real>(points));
  if (threadIdx.x % warp_size == 0) shared.by_warp[threadIdx.x / warp_size] = {warp_input, output};
  transform_inverse(points, shared);
  return block_total(shared);
}

// Multiplies transformed points by `spectrum` over its `unit`, and inverts them. Returns their energy before
// and after.
DEVICE Energy<Real> filter_block(Points& points, const Point* spectrum, Exchange& shared, Real unit = 1) {
  const Real input = sum_lanes(energy_of<Real>(points));
  if (unit == 1) {
    read_spectrum(spectrum, [&](int slot, Point factor) { points[slot] = points[slot] * factor; });
  } else {
    const Real per_unit = 1 / unit;
    read_spectrum(spectrum,
                  [&](int slot, Point factor) { points[slot] = points[slot] * (factor * per_unit); });
  }
  return invert_block(points, input, shared);
}

// Where NaN is omitted, the samples' ones ride beside their values and share their noise. This returns the
// power of two that brings the ones to the values' size.
DEVICE Real balance(const Points& points, Exchange& shared) {
  Real energy = 0;
#pragma unroll
  for (int slot = 0; slot < points_per_thread; ++slot) energy += points[slot].re * points[slot].re;
  energy = sum_lanes(energy);
  if (threadIdx.x % warp_size == 0) shared.by_warp[threadIdx.x / warp_size] = {energy, 0};
  __syncthreads();
  const float rms = sqrt(block_total(shared).input / points_per_block);
  return rms > 1e-30f && is_finite(rms) ? __uint_as_float(__float_as_uint(rms) & 0x7f800000) : 1;
}

// Overlap-save: which samples a tile's points are, and which of its circular results are kept.
//
// A side that holds all of x may keep windows that wrap round its end: there they meet the zeros before x,
// which serve as those after it; or x itself, if the boundary wraps.

#pragma once

#include "fft_arguments.cuh"
#include "fft_notes.cuh"
#include "fft_slots.cuh"
#include "load.cuh"

DEVICE Index x_step(const Problem& problem, int side) {
  return side == 2 ? x_column_step(problem) : problem.axes[depth_axis + side].x_step;
}

// From what lies under a thread's first slot to what lies under another.
template <Index Axis::* step = &Axis::x_step>
DEVICE int64 slot_offset(const Problem& problem, int slot) {
  int64 offset = 0;
#pragma unroll
  for (int side = 0; side < 3; ++side)
    offset += int64(slot_coordinate(slot, side)) *
              (step == &Axis::x_step ? x_step(problem, side) : problem.axes[depth_axis + side].*step);
  return offset;
}

// One of a transform's tiles.
struct FftTile {
  Position origin;
  int kept[3];  // zero along some side if the tile lies beyond the results

  DEVICE FftTile(const Problem& problem, const Overlap& overlap, const Position& first, int which) {
    bool exists = true;
#pragma unroll
    for (int axis = 0; axis < rank; ++axis) {
      origin.along[axis] = first.along[axis] + which * overlap.partner[axis];
      const Index left = problem.axes[axis].outputs * problem.axes[axis].pool - origin.along[axis];
      exists &= left > 0;
      if (axis >= depth_axis) kept[axis - depth_axis] = least(left, overlap.kept[axis - depth_axis]);
    }
    if (!exists) kept[0] = kept[1] = kept[2] = 0;
  }

  // A bit for each of a thread's slots whose result is kept.
  DEVICE uint32 kept_slots(int thread) const {
    uint32 slots = ~0u;
#pragma unroll
    for (int side = 0; side < 3; ++side) {
      slots &= slots_between(thread, side, 0, kept[side] * side_stride(side));
      if (side_stride(side) == 1) continue;
#pragma unroll slots_unrolled
      for (int slot = 0; slot < points_per_thread; ++slot) {
        if (coordinate(thread | slot_bits(slot), side) % side_stride(side) != 0) slots &= ~(1u << slot);
      }
    }
    return slots;
  }

  // Of the sum that the point at `index` holds, if it is kept.
  DEVICE Position position(int index) const {
    Position position = origin;
#pragma unroll
    for (int side = 0; side < 3; ++side)
      position.along[depth_axis + side] += coordinate(index, side) / side_stride(side);
    return position;
  }
};

// The load step: a tile's samples, straight into the registers of the top pass.
class SampleLoader {
 public:
  // `plane` moves a flat tile along the depth.
  DEVICE SampleLoader(const Input* x, const Problem& problem, const FftTile& tile, int plane)
      : problem(problem) {
    batch = x + offset_of<&Axis::x_step, depth_axis>(problem, tile.origin);
#pragma unroll
    for (int side = 0; side < 3; ++side) {
      const Axis& axis = problem.axes[depth_axis + side];
      first[side] = tile.origin.along[depth_axis + side] * side_stride(side) - axis.left;
      needed[side] = tile.kept[side]
                         ? (tile.kept[side] - 1) * side_stride(side) + (axis.taps - 1) * axis.dilation + 1
                         : 0;
      if (side == 0) first[side] += plane, needed[side] -= plane;
      inside &= needed[side] > 0 && first[side] >= 0 && first[side] + side_length(side) <= axis.length;
    }
  }

  DEVICE void operator()(Points& points, int which, int thread) const {
    if (inside) {
      load_inside(points, which, thread);
    } else {
      load_at_edge(points, which, thread);
    }
  }

  // The same into shared memory, where the samples have arrived after `await_copies`.
  template <class Staged>
  DEVICE void stage(Staged points, int which, int thread) const {
    if (inside) {
      const Input* own = opaque(first_sample(thread));
#pragma unroll
      for (int slot = 0; slot < points_per_thread; ++slot)
        stage_sample(problem, &part(points[slot], which), own + slot_offset(problem, slot));
      return;
    }
    const Source common = trace<false>({}, thread);
#pragma unroll 2
    for (int slot = 0; slot < points_per_thread; ++slot) {
      const Source source = trace<true>(common, thread | slot_bits(slot));
      Sample& value = part(points[slot], which);
      if (!source.wanted || source.blank) value = source.wanted ? convert<Sample>(problem.cval) : Sample{};
      stage_sample(problem, &value, batch + source.offset, source.wanted && !source.blank);
    }
  }

  // The sample at one point, unless that is padding.
  DEVICE Sample sample_or(int index, Sample otherwise) const {
    const Source source = trace<true>(trace<false>({}, index), index);
    return source.wanted && !source.blank ? loaded<Sample>(problem, batch[source.offset]) : otherwise;
  }

 private:
  const Problem& problem;
  const Input* batch;
  Index first[3];
  int needed[3];  // samples that a kept sum reads; the rest load as zero
  bool inside = true;

  // Far beyond x, an offset may not fit an `Index`.
  template <class Offset = Index>
  DEVICE const Input* first_sample(int thread) const {
    Offset own = 0;
#pragma unroll
    for (int side = 0; side < 3; ++side)
      own += Offset(first[side] + coordinate(thread, side)) * x_step(problem, side);
    return batch + own;
  }

  DEVICE void load_inside(Points& points, int which, int thread) const {
    const Input* own = first_sample(thread);
#pragma unroll
    for (int slot = 0; slot < live_slots; ++slot)
      part(points[slot], which) = loaded<Sample>(problem, own[slot_offset(problem, slot)]);
  }

  // Where a point's sample lies, as far as some sides tell.
  struct Source {
    Index offset = 0;
    bool wanted = true, blank = false;
  };

  // Adds the sides along which a thread's points differ, or else those along which they do not.
  template <bool varying>
  DEVICE Source trace(Source source, int index) const {
#pragma unroll
    for (int side = 0; side < 3; ++side) {
      if (varies(side) != varying) continue;
      const Index sample = resolve(problem.axes[depth_axis + side], first[side] + coordinate(index, side));
      source.offset += sample * x_step(problem, side);
      source.wanted &= coordinate(index, side) < needed[side];
      source.blank |= sample == outside;
    }
    return source;
  }

  // A short loop finds the samples beyond x, and leaves the loads free to go out all together.
  DEVICE void load_at_edge(Points& points, int which, int thread) const {
    uint32 wanted = ~0u, stored = ~0u, folded = 0;
#pragma unroll
    for (int side = 0; side < 3; ++side) {
      wanted &= slots_between(thread, side, 0, needed[side]);
      stored &=
          slots_between(thread, side, -first[side], problem.axes[depth_axis + side].length - first[side]);
    }
    Index offsets[points_per_thread];
    if constexpr (!Config::pads_with_cval) {
      const Source common = trace<false>({}, thread);
      for (uint32 rest = wanted & ~stored & ~0u >> 32 - live_slots; rest; rest &= rest - 1) {
        const Source source = trace<true>(common, thread | slot_bits(__ffs(rest) - 1));
        offsets[__ffs(rest) - 1] = source.offset;
        if (!source.blank) folded |= rest & -rest;
      }
    }
    const Input* own = opaque(first_sample<int64>(thread));
    const uint32 read = wanted & stored | folded;
    Input raw[live_slots];
#pragma unroll
    for (int slot = 0; slot < live_slots; ++slot) {
      const Input* sample = folded & 1u << slot ? batch + offsets[slot] : own + slot_offset(problem, slot);
      raw[slot] = read & 1u << slot ? *sample : Input{};
    }
#pragma unroll
    for (int slot = 0; slot < live_slots; ++slot) {
      const Sample padding = wanted & 1u << slot ? convert<Sample>(problem.cval) : Sample{};
      part(points[slot], which) = read & 1u << slot ? loaded<Sample>(problem, raw[slot]) : padding;
    }
  }
};

DEVICE void load_samples(Points& points, const Input* x, const Problem& problem, const Overlap& overlap,
                         const Position& origin, int thread, int plane = 0) {
#pragma unroll
  for (int which = 0; which < tiles_per_transform; ++which) {
    const SampleLoader loader(x, problem, FftTile(problem, overlap, origin, which), plane);
    loader(points, which, thread);
  }
}

// The arrays of a call whose transforms go through memory.
struct Addresses {
  const Input* x;
  Output* out;
  Weights weights;

  DEVICE explicit Addresses(const Notes* notes)
      : x(opaque(reinterpret_cast<const Input*>(notes->x))),
        out(opaque(reinterpret_cast<Output*>(notes->out))),
        weights{opaque(reinterpret_cast<const StoredWeight*>(notes->weights))} {}
};

// A kernel, or one plane of it, dilated and padded with zeros to a tile. It is conjugated here and its
// spectrum is conjugated again, which turns the convolution that an FFT makes into a correlation.
template <class Held>
DEVICE void load_weights(Held& points, const Problem& problem, const Weights& weights, const Overlap& overlap,
                         Index number, int thread) {
  const Index kernel = number / Config::weight_planes;
  const StoredWeight* own =
      weights.arrays[0] + number % Config::weight_planes * problem.axes[depth_axis].tap_step;
#pragma unroll
  for (int axis = 0; axis <= depth_axis; ++axis) {
    const Axis& along = problem.axes[axis];
    if (overlap.kernel_steps[axis])
      own += kernel / overlap.kernel_steps[axis] % along.outputs * along.kernel_step;
  }
  if constexpr (Config::is_dilated) {
    // A loop and local memory compile much faster.
    Points staged;
#pragma unroll 1
    for (int slot = 0; slot < live_slots; ++slot) {
      Index offset = 0;
      bool is_tap = true;
#pragma unroll
      for (int side = 0; side < 3; ++side) {
        const Axis& axis = problem.axes[depth_axis + side];
        const int at = coordinate(thread | slot_bits(slot), side), tap = at / int(axis.dilation);
        is_tap &= tap < axis.taps && tap * axis.dilation == at;
        offset += tap * axis.tap_step;
      }
      staged[slot] = is_tap ? conjugate(convert<Point>(convert<Weight>(own[offset]))) : Point{};
    }
#pragma unroll slots_unrolled
    for (int slot = 0; slot < live_slots; ++slot) points[slot] = staged[slot];
  } else {
    uint32 taps = ~0u;
#pragma unroll
    for (int side = 0; side < 3; ++side) {
      const Axis& axis = problem.axes[depth_axis + side];
      taps &= slots_between(thread, side, 0, axis.taps);
      own += int64(coordinate(thread, side)) * axis.tap_step;
    }
#pragma unroll slots_unrolled
    for (int slot = 0; slot < live_slots; ++slot) {
      const StoredWeight stored =
          taps & 1u << slot ? own[slot_offset<&Axis::tap_step>(problem, slot)] : StoredWeight{};
      points[slot] = conjugate(convert<Point>(convert<Weight>(stored)));
    }
  }
}

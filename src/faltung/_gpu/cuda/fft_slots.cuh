// Where a thread's points lie in a tile, and sets of them as bit masks.
//
// A transform is complex, so two real tiles ride in one, as its real and imaginary parts. Real weights keep
// them apart. A Hermitian transform has only the first.

#pragma once

#include "fft_notes.cuh"
#include "fft_passes.cuh"
#include "frame.cuh"

constexpr int tiles_per_transform = is_complex<Accumulator> || Config::is_hermitian ? 1 : 2;
using Sample = Either<is_complex<Accumulator>, Point, Real>;

// Sides 0, 1 and 2 of a tile run along depth, rows and columns.
DEVICE constexpr int side_begin(int side) { return side == 0 ? depth_bit : side == 1 ? row_bit : 0; }
DEVICE constexpr int side_end(int side) { return side == 0 ? tile_bits : side_begin(side - 1); }
DEVICE constexpr int side_size(int side) { return 1 << (side_end(side) - side_begin(side)); }
DEVICE constexpr int side_length(int side) { return Config::side_length(side); }  // at most its size
DEVICE constexpr int coordinate(int index, int side) {
  return index >> side_begin(side) & (side_size(side) - 1);
}

DEVICE constexpr int side_stride(int side) {
  return side == 0 ? Config::depth_stride : side == 1 ? Config::row_stride : Config::column_stride;
}

// A thread's points differ in the top pass's run of bits. Each side takes a field of those. A radix that is
// no power of two leaves the last slots unused.
constexpr int slot_bit = Config::slot_bit, live_slots = Config::radix;
DEVICE constexpr int slot_bits(int slot) { return slot << slot_bit; }
DEVICE constexpr int field_begin(int side) { return clamp(side_begin(side) - slot_bit, 0, thread_bits); }
DEVICE constexpr int field_end(int side) { return clamp(side_end(side) - slot_bit, 0, thread_bits); }
DEVICE constexpr int field_step(int side) { return 1 << greatest(slot_bit - side_begin(side), 0); }

// Whether a thread's points differ along the side.
DEVICE constexpr bool varies(int side) { return field_end(side) > field_begin(side); }

// How far a slot's point lies beyond the thread's first. The outermost field needs no mask, so a loop over
// slots can step through memory.
DEVICE constexpr int slot_coordinate(int slot, int side) {
  const int field = field_end(side) == thread_bits ? slot : slot & (1 << field_end(side)) - 1;
  return varies(side) ? (field >> field_begin(side)) * field_step(side) : 0;
}

template <class T = Sample>
DEVICE T& part(Point& point, int which) {
  if constexpr (is_complex<T>) {
    return point;
  } else {
    return which == 0 ? point.re : point.im;
  }
}

// A set of one thread's samples or results: bit `32 * which + slot`.
using Slots = uint64;

constexpr Slots every_slot = (~0u >> (32 - live_slots)) * (tiles_per_transform == 2 ? 0x100000001ull : 1);

DEVICE bool holds(Slots slots, int slot, int which) { return uint32(slots >> 32 * which) & 1u << slot; }

DEVICE Slots union_of_lanes(Slots slots) {
  return reduce_lanes<warp_size>(slots, [](Slots a, Slots b) { return a | b; });
}

template <int lanes>
DEVICE Slots common_to_lanes(Slots slots) {
  return reduce_lanes<lanes>(slots, [](Slots a, Slots b) { return a & b; });
}

// Points in registers need loops that are unrolled in full. Those in shared memory do not,
// and compile sooner.
constexpr int slots_unrolled = Config::stages_points ? 8 : points_per_thread;

template <class Visit>
DEVICE void for_each_slot(Visit visit) {
#pragma unroll slots_unrolled
  for (int slot = 0; slot < live_slots; ++slot) {
#pragma unroll
    for (int which = 0; which < tiles_per_transform; ++which) visit(slot, which);
  }
}

template <class Test>
DEVICE Slots slots_where(Test test) {
  uint32 found[2] = {};
  for_each_slot([&](int slot, int which) {
    if (test(slot, which)) found[which] |= 1u << slot;
  });
  return Slots(found[1]) << 32 | found[0];
}

// Only the fade exception lets a result's sign show, so only it needs to know.
DEVICE void note_negatives(const Points& points, bool& any_negative) {
  if constexpr (Config::fade_exception && !is_complex<Accumulator>) {
    Real least = 0;
#pragma unroll
    for (int slot = 0; slot < live_slots; ++slot) least = fmin(least, fmin(points[slot].re, points[slot].im));
    if (least < 0) raise(any_negative);
  }
}

// A bit for each of a thread's slots whose coordinate along `side` is at least `low` and below `high`.
DEVICE uint32 slots_between(int thread, int side, Index low, Index high) {
  const int step = field_step(side);
  const auto below = [&](Index limit) {
    const int room = greatest<int>(clamp<Index>(limit, 0, side_size(side)) - coordinate(thread, side), 0);
    const int values = least(ceil_div(room, step), 1 << field_end(side) - field_begin(side));
    return uint32((1ull << (values << field_begin(side))) - 1);
  };
  const uint32 repeats = ~0u / uint32((1ull << (1 << field_end(side))) - 1);
  return (below(high) & ~below(low)) * repeats & uint32(every_slot);
}

// A bit for each of 32 adjacent points in the first tile, and above those the same in the second.
using LaneMasks = uint64;

// A warp's lanes hold adjacent points. Transposing its 32x32 bits gives each lane the words of one slot.
DEVICE uint32 transposed(uint32 bits) {
#pragma unroll
  for (int distance = warp_size / 2; distance > 0; distance /= 2) {
    const uint32 low = ~0u / ((1u << distance) + 1), other = exchange(bits, distance);
    bits = threadIdx.x & distance ? (bits & ~low) | (other >> distance & low)
                                  : (bits & low) | (other << distance & ~low);
  }
  return bits;
}

// From `Slots` to `LaneMasks`, and back.
DEVICE uint64 transposed(uint64 bits) {
  return transposed(uint32(bits)) |
         (tiles_per_transform == 2 ? uint64(transposed(uint32(bits >> 32))) << 32 : 0);
}

// The word that this lane gets from `transposed`.
DEVICE int own_word(int thread) { return (thread | slot_bits(threadIdx.x % points_per_thread)) / 32; }

// The arrays of a stage, and the generated functions on their elements: `Config::sources` before the sums,
// and `Config::results` after. `formula.py` packs the arguments.
//
// Elements of every type are held as words, whose unused halves the compiler drops. So a thread can load all
// that it needs before it computes anything.

#pragma once

#include "frame.cuh"
#include "load.cuh"

constexpr int array_count = Config::array_count, source_count = Config::source_count,
              sum_count = Config::sum_count;

struct alignas(16) Arrays {
  uint64 addresses[array_count];  // inputs, then outputs
  uint64 numbers[greatest(Config::number_count, 1)];
  Index steps[array_count][rank];  // `Config::array_axes` has a bit for each that is not zero

  template <int array>
  DEVICE auto* at(const Position& position) const {
    Index offset = 0;
#pragma unroll
    for (int axis = 0; axis < rank; ++axis) {
      if (Config::array_axes(array) >> axis & 1) offset += position.along[axis] * steps[array][axis];
    }
    return opaque(reinterpret_cast<Unsigned<Config::array_bytes(array)>*>(addresses[array])) + offset;
  }

  DEVICE Accumulator cval(int source) const {
    return elementwise::from_bits<Config::Cval>(numbers[Config::source_cval(source)]);
  }
};

// Sets `position` to an element of a row, of which a pixel has one for each channel.
DEVICE void move_to(Position& position, Index element) {
  const Index pixel = (element < 0 ? element - (channels - 1) : element) / channels;
  position.along[rank - 1] = element - pixel * channels;
  position.along[column_axis] = pixel;
}

// Moves `position` to the sample that the boundary puts there, along one axis. If that is cval, it moves to
// any sample, so that a load is safe, and returns true.
DEVICE bool move_inside(Position& position, const Problem& problem, int axis) {
  const Index source = resolve(problem.axes[axis], position.along[axis]);
  position.along[axis] = greatest<Index>(source, 0);
  return Config::has_cval && source == outside;
}

// So many elements of each array. A set of arrays has a bit for each.
template <int width>
struct Elements {
  uint64 of[width][array_count];

  template <uint32 set>
  DEVICE void load(int i, const Arrays& arrays, const Position& position) {
    for_each<set>([&](auto n) { of[i][n.value] = *arrays.at<n.value>(position); });
  }

  template <uint32 set>
  DEVICE void store(int i, const Arrays& arrays, const Position& position) const {
    for_each<set>([&](auto n) { *arrays.at<n.value>(position) = of[i][n.value]; });
  }

  // Adjacent ones, of arrays that are aligned, or constant along the row.
  template <uint32 set>
  DEVICE void load_vectors(const Arrays& arrays, const Position& position) {
    for_each<set>([&](auto n) {
      constexpr int count = Config::array_axes(n.value) >> column_axis ? width : 1;
      const auto vector = packed<count>(arrays.at<n.value>(position));
#pragma unroll
      for (int i = 0; i < width; ++i) of[i][n.value] = vector.at[i % count];
    });
  }

  template <uint32 set>
  DEVICE void store_vectors(const Arrays& arrays, const Position& position) const {
    for_each<set>([&](auto n) {
      Packed<Unsigned<Config::array_bytes(n.value)>, width> vector;
#pragma unroll
      for (int i = 0; i < width; ++i) vector.at[i] = of[i][n.value];
      packed<width>(arrays.at<n.value>(position)) = vector;
    });
  }

  DEVICE Packed<Accumulator, greatest(source_count, 1)> sources(int i, const Arrays& arrays,
                                                                bool is_cval) const {
    Packed<Accumulator, greatest(source_count, 1)> values;
    Config::sources(of[i], arrays.numbers, values.at);
#pragma unroll
    for (int n = 0; n < source_count; ++n) values.at[n] = is_cval ? arrays.cval(n) : values.at[n];
    return values;
  }

  // Fills in the outputs' elements.
  DEVICE void finish(int i, const Arrays& arrays, const Accumulator* sums) {
    Config::results(of[i], arrays.numbers, sums);
  }

 private:
  template <uint32 set, class Visit>
  DEVICE static void for_each(Visit visit) {
    repeat<array_count>([&](auto n) {
      if constexpr (set >> n.value & 1) visit(n);
    });
  }
};

// The problem as kernels see it. What is fixed at compile time comes from the generated `Config`; sizes,
// steps, boundaries and values come in a `Problem`, which `arguments.py` packs.

#pragma once

#include "elementwise.cuh"

using Input = Config::Input;
using StoredWeight = Config::StoredWeight;
using Accumulator = Config::Accumulator;
using Output = Config::Output;
using Index = Config::Index;  // 32 bits wherever every offset fits

using Wide = WideOf<Accumulator>;
using Weight = Either<is_complex<StoredWeight>, Accumulator, RealOf<Accumulator>>;

constexpr int rank = Config::rank;

enum Boundary { constant, reflect, mirror, nearest, wrap };

// The planner's `Axis`, field for field, but for the operands' steps and `up`.
struct Axis {
  Index length, outputs, taps, left, stride, dilation, boundary, pool;
  Index x_step, out_step, tap_step, kernel_step;
};

// An input of the epilogue, such as its scale.
struct alignas(16) Operand {
  Config::OperandValue scalar;
  const Config::OperandValue* array;  // null where the scalar serves
  Index steps[rank];
};

struct alignas(16) Problem {
  Accumulator cval;
  // A sum that is not finite is rightly so: no weight is zero, say, and none of them amplifies.
  int32 weights_are_safe;
  Axis axes[rank];
  Operand operands[greatest(Config::operand_count, 1)];
  // Given with each call of a fused problem: addresses, and the bits of numbers.
  struct alignas(16) {
    uint64 out, inputs[greatest(Config::input_count, 1)];
  } fused;
};

// The bits of what the prologue and the merge read.
struct Inputs {
  uint64 bits[greatest(Config::input_count, 1)];

  DEVICE static constexpr int array_bytes(int count = Config::input_count) {
    return count ? array_bytes(count - 1) + Config::input_bytes(count - 1) * Config::input_is_array(count - 1)
                 : 0;
  }

  // Only the merge reads the arrays that have out's steps, at this offset.
  template <bool with_arrays>
  DEVICE static Inputs of(const Problem& problem, Index offset = 0) {
    Inputs inputs = {};
    repeat<Config::input_count>([&](auto n) {
      constexpr int bytes = Config::input_bytes(n.value), is_array = Config::input_is_array(n.value);
      const uint64 word = problem.fused.inputs[n.value];
      if constexpr (bytes == 0) {
        inputs.bits[n.value] = word;
      } else if constexpr (with_arrays || !is_array) {
        inputs.bits[n.value] =
            __ldg(opaque(reinterpret_cast<const Unsigned<bytes>*>(word)) + offset * is_array);
      }
    });
    return inputs;
  }
};

// An index along every axis.
struct Position {
  Index along[rank];
};

// Where the weights lie: one dense array, or a factor for each filtered axis.
struct Weights {
  const StoredWeight* arrays[Config::separable ? 3 : 1];
};

// Whether the axis has more than one tap.
DEVICE constexpr bool is_filtered(int axis) { return axis >= 0 && (Config::filtered_axes >> axis & 1); }

DEVICE constexpr int filtered_before(int axis) {
  return axis <= 0 ? 0 : filtered_before(axis - 1) + is_filtered(axis - 1);
}

// The sum of index * step over the axes before `end`, for one of an axis's steps.
template <Index Axis::* step, int end = rank>
DEVICE Index offset_of(const Problem& problem, const Position& position) {
  Index offset = 0;
#pragma unroll
  for (int axis = 0; axis < end; ++axis) offset += position.along[axis] * (problem.axes[axis].*step);
  return offset;
}

// Division by a number known only at run time, as a multiplication. Dividends stay below 2^31.
struct Divisor {
  uint32 value, multiplier, shift;

  DEVICE uint32 quotient(uint32 n) const { return (__umulhi(n, multiplier) + n) >> shift; }
  DEVICE uint32 remainder(uint32 n) const { return n - quotient(n) * value; }
};

// How tiles are numbered: along each axis, tile n has index n / period % count and starts at index * advance.
struct alignas(16) Tiling {
  struct {
    Divisor period, count, advance;
  } axes[rank];
  uint32 tiles;

  DEVICE Position origin(uint32 tile) const {
    Position origin;
#pragma unroll
    for (int axis = 0; axis < rank; ++axis) {
      const auto& [period, count, advance] = axes[axis];
      origin.along[axis] = Index(count.remainder(period.quotient(tile))) * advance.value;
    }
    return origin;
  }

  DEVICE uint32 tile_of(const Position& position) const {
    uint32 tile = 0;
#pragma unroll
    for (int axis = 0; axis < rank; ++axis) {
      const Divisor& advance = axes[axis].advance;
      const Index index = position.along[axis];
      tile +=
          (sizeof(Index) == 4 ? advance.quotient(index) : index / advance.value) * axes[axis].period.value;
    }
    return tile;
  }
};

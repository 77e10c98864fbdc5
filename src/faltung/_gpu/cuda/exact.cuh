// One window, summed with care: straight from global memory, in float64 or int64, with zero weights skipped.

#pragma once

#include "load.cuh"

// For threads that sum one window together: each takes every `count`-th tap of a line, from `first` on.
struct Share {
  int first = 0, count = 1;
};

DEVICE constexpr int last_filtered(int axis = rank - 1) {
  return axis == 0 || is_filtered(axis) ? axis : last_filtered(axis - 1);
}

class WindowSum {
 public:
  DEVICE WindowSum(const Problem& problem, const Weights& weights, const Position& position,
                   Share across = {})
      : problem(problem), weights(weights), position(position), across(across) {}

  DEVICE Wide operator()(const Input* x) {
    bool blank = false;
#pragma unroll
    for (int axis = 0; axis < rank; ++axis) {
      if (is_filtered(axis)) continue;
      const Index source = resolve(problem.axes[axis], start(axis));
      blank |= source == outside;
      x += source * problem.axes[axis].x_step;
    }
    const Index kernel = offset_of<&Axis::kernel_step>(problem, position);
    add_axis<0>(x, blank, kernel);
    return total.value();
  }

 private:
  static constexpr int filtered = filtered_before(rank);
  static constexpr int innermost = last_filtered();
  // Taps whose loads are in flight together.
  static constexpr int burst = filtered ? 4 : 1, long_burst = 8;

  const Problem& problem;
  const Weights& weights;
  const Position& position;
  const Share across;
  Compensated<Wide> total;

  DEVICE Index start(int axis) const {
    return position.along[axis] * problem.axes[axis].stride - problem.axes[axis].left;
  }

  template <int axis>
  DEVICE void add_axis(const Input* x, bool blank, Index kernel) {
    if constexpr (axis == innermost) {
      add_line(x, blank, kernel);
    } else if constexpr (!is_filtered(axis)) {
      add_axis<axis + 1>(x, blank, kernel);
    } else {
      const Axis& along = problem.axes[axis];
#pragma unroll 1
      for (Index tap = 0; tap < along.taps && !is_nan(total.sum); ++tap) {
        const Index source = resolve(along, start(axis) + tap * along.dilation);
        add_axis<axis + 1>(x + source * along.x_step, blank || source == outside,
                           kernel + tap * along.tap_step);
      }
    }
  }

  DEVICE void add_line(const Input* x, bool blank, Index kernel) {
    const Axis& along = problem.axes[innermost];
    const Index origin = start(innermost), stride = across.count;
    Index tap = across.first;
    // Inside x there is no boundary to resolve, and more loads can be in flight.
    if (filtered && !blank && origin >= 0 && origin + (along.taps - 1) * along.dilation < along.length) {
      const Index sample_step = along.dilation * along.x_step;
#pragma unroll 1
      for (; tap + burst * stride < along.taps && !is_nan(total.sum); tap += long_burst * stride) {
        const auto exists = [&](int i) { return tap + i * stride < along.taps; };
        const Input* first = x + (origin * along.x_step + tap * sample_step);
        add_burst<long_burst>(kernel + tap * along.tap_step, stride * along.tap_step, exists, [&](int i) {
          return exists(i) ? loaded(problem, first[i * stride * sample_step]) : Accumulator{};
        });
      }
    }
#pragma unroll 1
    for (; tap < along.taps && !is_nan(total.sum); tap += burst * stride) {
      Index sources[burst];
      const auto exists = [&](int i) { return tap + i * stride < along.taps; };
#pragma unroll
      for (int i = 0; i < burst; ++i) {
        sources[i] = !exists(i) || blank ? outside
                     : filtered          ? resolve(along, origin + (tap + i * stride) * along.dilation)
                                         : 0;
      }
      add_burst<burst>(kernel + tap * along.tap_step, stride * along.tap_step, exists, [&](int i) {
        return sources[i] == outside ? problem.cval : loaded(problem, x[sources[i] * along.x_step]);
      });
    }
  }

  // Adds those of `most` taps that exist, whose weights lie `step` apart from `first` on.
  template <int most, class Exists, class SampleAt>
  DEVICE void add_burst(Index first, Index step, Exists exists, SampleAt sample_at) {
    Wide part = {};
#pragma unroll
    for (int i = 0; i < most; ++i) {
      const Weight weight = exists(i) ? convert<Weight>(weights.arrays[0][first + i * step]) : Weight{};
      const Accumulator sample = sample_at(i);
      part =
          is_zero(weight) ? part : multiply_add(convert<WideOf<Weight>>(weight), convert<Wide>(sample), part);
    }
    // float64 has bits to spare for float32 data, however long the window.
    if constexpr (sizeof(RealOf<Accumulator>) == 4 || is_integer<Accumulator>) {
      total.sum = total.sum + part;
    } else {
      total.add(part);
    }
  }
};

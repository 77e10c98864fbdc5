// Where the samples of a tile lie in x.

#pragma once

#include "frame.cuh"
#include "load.cuh"

// A plane of x, which may lie beyond a constant boundary.
struct Plane {
  const Input* samples;
  bool blank;

  // The plane `shift` after the first that the sums at `origin` read.
  DEVICE Plane(const Input* x, const Problem& problem, const Position& origin, Index shift) {
    const Axis& depth = problem.axes[depth_axis];
    const Index source = resolve(depth, origin.along[depth_axis] * depth.stride + shift - depth.left);
    samples = x + offset_of<&Axis::x_step, depth_axis>(problem, origin) + source * depth.x_step;
    blank = source == outside;
  }
};

// Where an element of a row lies in x, unless it is `cval`. It may be beyond either end.
struct RowPlace {
  bool blank;
  Index offset;

  RowPlace() = default;
  DEVICE RowPlace(const Axis& across, Index element) {
    const Index pixel = (element < 0 ? element - (channels - 1) : element) / channels;
    const Index source = resolve(across, pixel);
    blank = source == outside;
    offset = source * across.x_step + (element - pixel * channels);
  }
};

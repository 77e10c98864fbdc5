// The march through a volume, shared by the direct, the separable and the extremum kernel.
//
// A block keeps its rows and columns and walks along the depth, so each plane is read once. A plane feeds as
// many output planes as the kernel is deep; their unfinished sums wait in registers, and move up one place a
// step. Two more planes are in flight while one is summed.
//
//     plane p+2, p+1: arriving      plane p --> pending[0]   complete: stored
//                                           --> pending[1]
//                                           --> pending[2]   just begun

#pragma once

#include "care.cuh"

constexpr int depth_taps = Config::depth_taps, buffers = Config::buffers;
using Samples = Patch<Config::patch_rows, Config::patch_columns>;
using Pending = Sums[depth_taps];

struct MarchSpace {
  Samples::Buffer patches[buffers];
  StoreBuffer store_buffer;
};

// `step(patch, pending)` moves the pending sums up and adds one plane to each. Every thread calls it.
template <class Care, class Step>
DEVICE void march(const Input* x, Output* out, const Problem& problem, const Tiling& tiling,
                  const Position& origin, MarchSpace& shared, Care& care, Step step) {
  const Index remaining = problem.axes[depth_axis].outputs * Config::depth_pool - origin.along[depth_axis];
  const int planes = least<Index>(remaining, tiling.axes[depth_axis].advance.value) + depth_taps - 1;
  const Samples samples(problem, origin);
  const auto fetch = [&](int plane, int buffer, auto meanwhile) {
    if constexpr (loads_verbatim) {
      if (plane < planes) {
        samples.stage(shared.patches[buffer], Plane(x, problem, origin, plane), plane >= buffers);
      } else {
        commit_copies();  // an empty group keeps the count
      }
      meanwhile();
    } else {
      // Past the end, fetching the last plane again is cheaper than a branch around loads held in registers.
      const Plane source(x, problem, origin, least(plane, planes - 1));
      samples.stage(shared.patches[buffer], source, plane >= buffers, meanwhile);
    }
  };
  const Epilogue epilogue(problem, origin);
  OutputTile target(out, problem, origin);
  Pending pending = {};
  Results pooled;

#pragma unroll 1
  for (int plane = 0; plane < buffers - 1; ++plane) fetch(plane, plane, [] {});
#pragma unroll 1
  for (int plane = 0, buffer = 0, vacant = buffers - 1; plane < planes; ++plane) {
    await_copies<buffers - 2>();
    if (!care.sync(shared.patches[buffer])) return;  // this plane has arrived, and the last one is done with
    fetch(plane + buffers - 1, vacant, [&] { step(shared.patches[buffer].at, pending); });
    vacant = buffer;
    buffer = buffer + 1 < buffers ? buffer + 1 : 0;

    const int complete = plane - (depth_taps - 1);
    if (complete < 0) continue;
    Position at = origin;
    at.along[depth_axis] += complete;
    care.check(pending[0], at);
    const Results results = finished(pending[0], epilogue);
    Sums::for_each([&](int row, int column) {
      const Result result = results.at[row][column];
      pooled.at[row][column] =
          complete % Config::depth_pool == 0 ? result : Pool<>::combine(pooled.at[row][column], result);
    });
    if ((complete + 1) % Config::depth_pool != 0) continue;
    store(pooled, target, shared.store_buffer);
    target.corner += problem.axes[depth_axis].out_step;
  }
}

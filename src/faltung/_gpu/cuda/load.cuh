// The load step, for one sample: the boundary, the change of type, and the prologue.

#pragma once

#include "problem.cuh"

// The index of a sample that is `cval`.
constexpr Index outside = -1;

// Folds an index back into its axis, as many times over as it takes.
OUT_OF_LINE Index fold(Index index, Index length, Index boundary) {
  if (boundary == nearest || length == 1) return index < 0 ? 0 : length - 1;
  const Index period = boundary == wrap ? length : boundary == reflect ? 2 * length : 2 * length - 2;
  if (index < -period || index >= period) index %= period;
  if (index < 0) index += period;
  return index < length ? index : period - index - (boundary == reflect);
}

DEVICE bool is_inside(Index index, Index length) {
  return Unsigned<sizeof(Index)>(index) < Unsigned<sizeof(Index)>(length);
}

// The index of the sample that stands at `index`, or `outside`.
DEVICE Index resolve(const Axis& axis, Index index) {
  if (is_inside(index, axis.length)) return index;
  return axis.boundary == constant ? outside : fold(index, axis.length, axis.boundary);
}

struct Range {
  Index first, end;
};

// The taps that lie over x for some window that starts from `start` to `last_start`.
DEVICE Range taps_over_x(const Axis& axis, Index start, Index last_start) {
  const auto taps_before = [&](Index distance) {
    if (distance <= 0) return Index(0);
    return distance > (axis.taps - 1) * axis.dilation ? axis.taps : (distance - 1) / axis.dilation + 1;
  };
  return {taps_before(-last_start), taps_before(axis.length - start)};
}

// The prologue sees a real sample as a real number, even where it makes a complex one of it.
template <class Loaded = Accumulator, class Sample>
DEVICE Loaded loaded(const Problem& problem, Sample sample) {
  using Converted = Either<is_complex<Sample>, Loaded, RealOf<Loaded>>;
  return convert<Loaded>(Config::prologue(convert<Converted>(sample), Inputs::of<false>(problem).bits));
}

// Samples that need no change can go from global to shared memory without passing through registers.
constexpr bool loads_verbatim = is_same<Input, Accumulator> && !Config::has_prologue;

// Starts moving one sample into shared memory; it has arrived after `await_copies`.
template <class Loaded>
DEVICE void stage_sample(const Problem& problem, Loaded* shared, const Input* sample, bool wanted = true) {
  if constexpr (loads_verbatim && is_same<Loaded, Input>) {
    copy_async(shared, sample, wanted);
  } else if (wanted) {
    *shared = loaded<Loaded>(problem, *sample);
  }
}

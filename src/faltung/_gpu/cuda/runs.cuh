// What the kernels for box sums and extrema share. They cost the same at any width, and nothing is
// subtracted, so a NaN or an outlier stays in its windows.
//
// The windows of a run of results share their middle, which is made of whole runs whose totals are known:
//
//     | leaving | total | total | rest | entering |
//         ^-------------------------------^           a window: a suffix, the middle, and a prefix

#pragma once

#include "reduction.cuh"

constexpr int run = Config::run;
constexpr bool sums_down = is_filtered(row_axis), sums_across = is_filtered(column_axis);

using Run = Accumulator[run];
using Runs = Accumulator[source_count][run];

struct alignas(16) Gains {
  Accumulator per_unit, times[sum_count], over[sum_count];  // a mean's `times` is 1 / `over`
};

template <class Visit>
DEVICE void for_runs(Visit visit) {
#pragma unroll
  for (int n = 0; n < source_count * run; ++n) visit(n / run, n % run);
}

// Turns the leaving samples into the sums of their windows.
DEVICE void slide(int source, Run& leaving, Accumulator middle, const Run& entering) {
#pragma unroll
  for (int i = run - 2; i >= 0; --i) leaving[i] = combine(source, leaving[i], leaving[i + 1]);
#pragma unroll
  for (int i = 0; i < run; ++i) {
    leaving[i] = combine(source, leaving[i], middle);
    if (i < run - 1) middle = combine(source, middle, entering[i]);
  }
}

// Of the samples from `first` up to `end`.
template <int first = 0, int end = run>
DEVICE Accumulator total_of(int source, const Run& samples) {
  if constexpr (end - first < 2) {
    return first < end ? samples[first % run] : neutral(source);
  } else {
    constexpr int half = (first + end) / 2;
    return combine(source, total_of<first, half>(source, samples), total_of<half, end>(source, samples));
  }
}

// With `count` totals that lie `step` apart. Taking four at a time keeps the chain of roundings short.
DEVICE Accumulator with_totals(int source, Accumulator sum, const Accumulator* totals, int step, int count) {
#pragma unroll 2
  for (; count >= 4; count -= 4, totals += 4 * step) {
    const Accumulator front = combine(source, totals[0], totals[step]);
    sum = combine(source, sum, combine(source, front, combine(source, totals[2 * step], totals[3 * step])));
  }
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    if (i < count) sum = combine(source, sum, totals[i * step]);
  }
  return sum;
}

// Along a row in shared memory. `totals` starts at the run after the leaving one, and `beyond(i)` gives the
// samples after a window's whole runs.
template <class Sample>
DEVICE void slide_across(int source, Run& leaving, const Accumulator* totals, int taps, Sample beyond) {
  Run rest, entering;
#pragma unroll
  for (int i = 0; i < Config::column_rest; ++i) rest[i] = beyond(i);
#pragma unroll
  for (int i = 0; i < run - 1; ++i) entering[i] = beyond(Config::column_rest + i);
  const Accumulator start = total_of<0, Config::column_rest>(source, rest);
  slide(source, leaving, with_totals(source, start, totals, channels * run, taps / run - 1), entering);
}

// Two runs of a column, which may still be on their way from memory.
struct Fetched {
  Elements<2 * run> elements;
  uint32 are_cval;

  DEVICE void sources(Runs& samples, int which, const Arrays& arrays, const Gains& gains) const {
#pragma unroll
    for (int i = 0; i < run; ++i) {
      const auto sources = elements.sources(which * run + i, arrays, are_cval >> (which * run + i) & 1);
#pragma unroll
      for (int n = 0; n < source_count; ++n)
        samples[n][i] = sources.at[n] * (is_added(n) ? gains.per_unit : 1);
    }
  }
};

// A thread's column of samples. A single line has no rows, so those of its tiles are pieces of it.
class Column {
 public:
  Position first;  // inside the arrays, but for its row
  bool is_cval;

  // Under the windows of the tile at `origin`, at this element of the arrays' rows.
  DEVICE Column(const Problem& problem, const Position& origin, Index element, int width = 0)
      : first(origin), element(element), width(width) {
    first.along[depth_axis] -= problem.axes[depth_axis].left;
    first.along[row_axis] -= problem.axes[row_axis].left;
    move_to(first, element);
    is_cval = move_inside(first, problem, depth_axis) | move_inside(first, problem, column_axis);
  }

  // The run from `row` on and, if `count` is 2, the one so many rows further. The whole warp must call it.
  template <int count>
  DEVICE Fetched fetch(const Problem& problem, const Arrays& arrays, int row, int further) const {
    const Index top = first.along[row_axis] + row;
    if (Config::folds || top < 0 || top + (count - 1) * further + run > problem.axes[row_axis].length)
      return fetch<count * run, true>(problem, arrays, row, further);
    return fetch<count * run, false>(problem, arrays, row, further);
  }

 private:
  Index element;
  int width;

  template <int count, bool at_edge>
  DEVICE Fetched fetch(const Problem& problem, const Arrays& arrays, int row, int further) const {
    const auto row_of = [&](int i) { return first.along[row_axis] + row + i % run + i / run * further; };
    Fetched fetched = {{}, is_cval && !Config::folds ? ~0u : 0};
    Position places[count];
    // A warp's columns have the same rows, so each lane takes one of them through the boundary.
    Index own_row = 0;
    if constexpr (at_edge && !Config::folds) {
      own_row = resolve(problem.axes[row_axis], row_of(threadIdx.x % count));
      if (Config::has_cval) fetched.are_cval |= __ballot_sync(full_warp_mask, own_row == outside);
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      Position& at = places[i] = first;
      if constexpr (Config::folds) {
        move_to(at, element + (row + i) * width);
        fetched.are_cval |= uint32(move_inside(at, problem, column_axis)) << i;
      } else {
        at.along[row_axis] = at_edge ? from_lane(greatest<Index>(own_row, 0), i) : row_of(i);
      }
    }
#pragma unroll
    for (int i = 0; i < count; ++i) fetched.elements.load<Config::sampled_arrays>(i, arrays, places[i]);
    return fetched;
  }
};

// A sum times its weight. For a mean, one step of Newton's method rounds the quotient rightly, without a
// division's branch (Markstein, 1990).
template <class T>
DEVICE T weighted(int n, T sum, const Gains& gains) {
  if constexpr (!is_integer<T>) {
    if (!is_added(Config::sum_source(n))) return sum;
    const T guess = sum * gains.times[n];
    if (!Config::sum_is_mean(n)) return guess;
    return is_finite(guess) ? fma(fma(-guess, gains.over[n], sum), gains.times[n], guess) : guess;
  }
  return sum;
}

// A thread's run of results, from this row of the tile at `origin` down, at this element of the arrays' rows.
struct Results {
  const Problem& problem;
  const Arrays& arrays;
  const Position& origin;
  int row;
  Index element;
  int width = 0;

  // Results that do not exist take the tile's first one's operands, which spares the loads a branch.
  DEVICE Elements<run> operands() const {
    Elements<run> elements = {};
    for_each([&](int i, const Position& at, bool exists) {
      elements.load<Config::operand_arrays>(i, arrays, exists ? at : origin);
    });
    return elements;
  }

  DEVICE void store(const Runs& sums, Elements<run>& elements, const Gains& gains) const {
#pragma unroll
    for (int i = 0; i < run; ++i) {
      Accumulator own[sum_count];
#pragma unroll
      for (int n = 0; n < sum_count; ++n) own[n] = weighted(n, sums[Config::sum_source(n)][i], gains);
      elements.finish(i, arrays, own);
    }
    const auto put = [&](int i, const Position& at) { elements.store<Config::output_arrays>(i, arrays, at); };
    if (exists(run - 1)) return for_each([&](int i, const Position& at, bool) { put(i, at); });
    for_each([&](int i, const Position& at, bool exists) {
      if (exists) put(i, at);
    });
  }

 private:
  DEVICE Index row_of(int i) const { return origin.along[row_axis] + (Config::folds ? 0 : row + i); }
  DEVICE Index element_of(int i) const { return element + (Config::folds ? (row + i) * width : 0); }

  DEVICE bool exists(int i) const {
    return (row_of(i) < problem.axes[row_axis].outputs) &
           is_inside(element_of(i), problem.axes[column_axis].outputs * channels);
  }

  template <class Visit>
  DEVICE void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < run; ++i) {
      Position at = origin;
      at.along[row_axis] = row_of(i);
      move_to(at, element_of(i));
      visit(i, at, exists(i));
    }
  }
};

// The middle of the windows down a column, for the run of results that starts at this position's row.
template <int source>
DEVICE Accumulator& middle_at(const Arrays& arrays, const Position& position) {
  return *reinterpret_cast<Accumulator*>(arrays.at<Config::first_middles + source>(position));
}

// The load step, for a tile: a rectangle of one plane of x, staged in shared memory with its boundary.
//
//     . . . . . . . . .      # inside: whole chunks if x is aligned, else element by element, with the
//     . # # # # # # # .        boundary resolved once per row
//     . # # # # # # # .      . margin: what lies beyond x. Only tiles at an edge have one.

#pragma once

#include "plane.cuh"

template <int rows, int columns>
class Patch {
 public:
  using Buffer = Packed<Accumulator, rows * columns>;

  // The samples that the sums at `origin` read, moved on by a number of rows and columns. If x is aligned,
  // the patch begins `Config::lead` columns early, on a whole chunk.
  DEVICE Patch(const Problem& problem, const Position& origin, Index row_shift = 0, Index column_shift = 0)
      : problem(problem) {
    const Axis &down = problem.axes[row_axis], &across = problem.axes[column_axis];
    first_row = origin.along[row_axis] * Config::row_stride + row_shift - down.left;
    first_column = origin.along[column_axis] * Config::column_stride + column_shift - across.left * channels -
                   Config::lead;
    begin = clamp<Index>(-first_column, 0, columns);
    const int last = clamp<Index>(across.length * channels - first_column, begin, columns);
    end = last / group * group;
    sides_vary = across.boundary != constant || end != last;
    const bool rows_inside = first_row >= 0 && first_row + rows <= down.length;
    has_blank_rows = !rows_inside && down.boundary == constant;
    indent = clamp<Index>(across.left * channels + Config::lead - column_shift, 0, fringe * group);
#pragma unroll
    for (int round = 0; round < rounds; ++round) sources[round] = first_row + row_at(round);
    if (thread_across() < side_columns()) first_side = side(thread_across());
    if (!rows_inside) {
#pragma unroll
      for (int round = 0; round < rounds; ++round) sources[round] = resolve(down, sources[round]);
    }
  }

  // Starts the copies, as one group; they have arrived after `await_copies`. A buffer that has held this
  // patch of another plane is `reused`: a constant margin is still there.
  DEVICE void stage(Buffer& buffer, const Plane& plane, bool reused = false) const {
    stage(buffer, plane, reused, [] {});
  }

  // The same, with `meanwhile()` run while the samples are on their way.
  template <class Meanwhile>
  DEVICE void stage(Buffer& buffer, const Plane& plane, bool reused, Meanwhile meanwhile) const {
    using Samples = Packed<Accumulator, group>;
    if constexpr (loads_verbatim) {
      if (!plane.blank)
        for_groups(buffer.at, plane, [](int, int, Accumulator* target, const Input* source, bool inside) {
          // Through L1, a narrow halo costs no requests of its own, which is a tenth of a 3x3's time. The
          // separable kernels' halos are whole sectors, and their patches leave little of L1.
          copy_async<Config::separable>(reinterpret_cast<Samples*>(target),
                                        reinterpret_cast<const Samples*>(source), inside);
        });
      fill_margin(buffer.at, plane, reused);
      commit_copies();
      meanwhile();
    } else {
      Bits<Input, group> raw[rounds][passes];
      for_groups(buffer.at, plane, [&](int round, int pass, Accumulator*, const Input* source, bool inside) {
        if (inside) raw[round][pass].load(source);
      });
      if constexpr (group == 1) issue_loads();
      meanwhile();
      for_groups(buffer.at, plane, [&](int round, int pass, Accumulator* target, const Input*, bool inside) {
        if (!inside) return;
        Samples samples;
#pragma unroll
        for (int i = 0; i < group; ++i) samples.at[i] = loaded(problem, raw[round][pass][i]);
        packed<group>(target) = samples;
      });
      fill_margin(buffer.at, plane, reused);
    }
  }

 private:
  // Threads cover the patch in rounds. First each row of threads takes a row, as far as whole passes reach;
  // then the fringe of columns left over is shared out among them all. The passes begin at the tile's own
  // first column, which is where x's cache lines do.
  static constexpr int group = Config::x_aligned ? chunk : 1;
  static constexpr int pass_width = threads_across * group, passes = columns / pass_width;
  static constexpr int fringe = columns % pass_width / group;
  static constexpr int row_rounds = ceil_div(rows, threads_down);
  static constexpr int rounds = row_rounds + ceil_div(rows * fringe, threads_per_tile);

  // A column of the patch that lies beyond either end of x.
  struct Side : RowPlace {
    int column;
  };

  const Problem& problem;
  Index first_row, first_column;
  int begin, end;  // the columns that are inside
  int indent;      // the fringe's columns on the left
  bool has_blank_rows, sides_vary;
  Side first_side;        // this thread's; most have no other, and a march needs it for every plane
  Index sources[rounds];  // the row of x behind each of this thread's rounds

  DEVICE static uint32 fringe_item(int round) {
    return threadIdx.x + (round - row_rounds) * threads_per_tile;
  }

  DEVICE static int row_at(int round) {
    return round < row_rounds ? thread_down() + round * threads_down
                              : fringe_item(round) / greatest(fringe, 1);
  }

  DEVICE int column_at(int round) const {
    if (round < row_rounds) return indent + thread_across() * group;
    const int column = fringe_item(round) % greatest(fringe, 1) * group;
    return column < indent ? column : column + passes * pass_width;
  }

  DEVICE static bool has_row(int round) { return (round + 1) * threads_down <= rows || row_at(round) < rows; }

  // Calls visit(round, pass, place in the buffer, place in x, whether that is inside x) for each of this
  // thread's groups.
  template <class Visit>
  DEVICE void for_groups(Accumulator* buffer, const Plane& plane, Visit visit) const {
    const Index step = x_column_step(problem);
#pragma unroll
    for (int round = 0; round < rounds; ++round) {
      const int row = row_at(round), column = column_at(round);
      const bool row_inside = (sources[round] != outside) & has_row(round) & (loads_verbatim || !plane.blank);
      const Input* line =
          plane.samples + (sources[round] * problem.axes[row_axis].x_step + (first_column + column) * step);
#pragma unroll
      for (int pass = 0; pass < (round < row_rounds ? passes : 1); ++pass) {
        const int skip = pass * pass_width;
        const bool inside = row_inside & (uint32(column + skip - begin) < uint32(end - begin));
        visit(round, pass, buffer + row * columns + column + skip, line + skip * step, inside);
      }
    }
  }

  DEVICE void fill_margin(Accumulator* buffer, const Plane& plane, bool reused) const {
    if (plane.blank || (has_blank_rows && !reused)) fill_blank_rows(buffer, plane.blank);
    if (!plane.blank && side_columns() > 0 && (sides_vary || !reused)) fill_sides(buffer, plane.samples);
  }

  DEVICE void fill_blank_rows(Accumulator* buffer, bool all) const {
    Packed<Accumulator, chunk> blank;
#pragma unroll
    for (int i = 0; i < chunk; ++i) blank.at[i] = problem.cval;
#pragma unroll
    for (int round = 0; round < row_rounds; ++round) {
      if (!has_row(round) || !(all || sources[round] == outside)) continue;
#pragma unroll 1
      for (int column = thread_across() * chunk; column < columns; column += threads_across * chunk) {
        packed<chunk>(buffer + row_at(round) * columns + column) = blank;
      }
    }
  }

  DEVICE int side_columns() const { return columns - (end - begin); }

  DEVICE Side side(int n) const {
    const int column = n < begin ? n : n + (end - begin);
    return {{problem.axes[column_axis], first_column + column}, column};
  }

  DEVICE void fill_side(Accumulator* buffer, const Input* plane, const Side& side) const {
#pragma unroll
    for (int round = 0; round < row_rounds; ++round) {
      const bool wanted = has_row(round) & (sources[round] != outside);
      Accumulator* target = buffer + row_at(round) * columns + side.column;
      stage_sample(problem, target, plane + (side.offset + sources[round] * problem.axes[row_axis].x_step),
                   wanted & !side.blank);
      if (wanted & side.blank) *target = problem.cval;
    }
  }

  DEVICE void fill_sides(Accumulator* buffer, const Input* plane) const {
    if (thread_across() < side_columns()) fill_side(buffer, plane, first_side);
#pragma unroll 1
    for (int n = thread_across() + threads_across; n < side_columns(); n += threads_across)
      fill_side(buffer, plane, side(n));
  }
};

// Whether one of this thread's share of a staged patch passes the test.
template <int count, class Test>
DEVICE bool any_in_share(const Packed<Accumulator, count>& patch, Test test) {
  bool found = false;
  for (int n = threadIdx.x * chunk; n < count; n += threads_per_tile * chunk) {
    const Packed<Accumulator, chunk> samples = packed<chunk>(patch.at + n);
#pragma unroll
    for (int i = 0; i < chunk; ++i) found |= test(samples.at[i]);
  }
  return found;
}

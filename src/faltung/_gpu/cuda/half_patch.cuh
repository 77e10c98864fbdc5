// The load step for the tensor cores: a tile's samples, staged in shared memory as 16-bit floats.
//
// What lies inside x comes in groups, and all else is zero. Where rows are not aligned, each group is shifted
// into place. Only a tile at an edge whose boundary is not constant then fetches its margin,
// sample by sample.

#pragma once

#include "fragments.cuh"
#include "plane.cuh"

// Bytes are staged divided by this, the most that leaves them normal in float16. Their sums under scaled
// weights then fit float16 too.
constexpr float sample_unit = sizeof(Input) == 1 ? 0x1p14f : 1;

// Two of a word's bytes, as a pair. Set into the last bits of 2^-4, they count in units of 2^-14.
template <int first>
DEVICE uint32 widened(uint32 bytes) {
  return subtract_pairs(__byte_perm(bytes, 0x2c2c2c2c, 0x4140 + first * 0x0101), 0x2c002c00);
}

class HalfPatch {
 public:
  static constexpr int rows = Config::patch_rows, columns = Config::patch_columns;
  using Buffer = Skewed<uint16, rows, columns>;

  // The patch begins `Config::lead` columns before the first window, on a whole group.
  DEVICE HalfPatch(const Input* x, const Problem& problem, const Position& origin)
      : down(problem.axes[row_axis]),
        across(problem.axes[column_axis]),
        samples(x + offset_of<&Axis::x_step, row_axis>(problem, origin)),
        first_row(origin.along[row_axis] - down.left),
        first_column(origin.along[column_axis] - across.left * channels - Config::lead) {}

  // The samples have arrived after `await_copies` and a barrier.
  DEVICE void stage(Buffer& buffer) const {
    if constexpr (planes > 1) {
      stage_pixels(buffer);
    } else {
      stage_rows(buffer.at[0]);
      if constexpr (!aligned) stage_row_ends(buffer.at[0]);
    }
    commit_copies();
    const bool rows_inside = first_row >= 0 && first_row + rows <= down.length;
    const bool columns_inside = first_column >= 0 && first_column + columns <= width();
    if ((rows_inside || down.boundary == constant) && (columns_inside || across.boundary == constant)) return;
    await_copies();
    __syncthreads();  // the margin overwrites other threads' zeros
    stage_margin(buffer);
  }

  // Under a tap of the window of one of this thread's sums.
  DEVICE static float sample(const Buffer& buffer, int row, int column) {
    return sample_unit * first_of(buffer.at[own_plane()][Buffer::offset(row) + column + Config::lead]);
  }

 private:
  static constexpr int group = Config::x_group, groups = columns / group;
  static constexpr bool aligned = Config::x_aligned;  // a group divides every step of x, and a row's length
  static constexpr int registers_in_flight =
      clamp(65536 / (Config::blocks_per_multiprocessor * threads_per_tile) - 32, 32, 64);

  const Axis &down, &across;
  const Input* const samples;
  const Index first_row, first_column;

  using Raw = Words<group * sizeof(Input)>;
  using Halves = Words<group * sizeof(Half)>;

  // Along one axis, a part of the patch, and the part of that which is inside x.
  struct Span {
    int size, begin, end;

    DEVICE Span(int size, Index first_inside, Index end_inside)
        : size(size),
          begin(clamp<Index>(first_inside, 0, size)),
          end(clamp<Index>(end_inside, begin, size)) {}

    DEVICE int inside() const { return end - begin; }
    DEVICE int beyond() const { return size - inside(); }
    DEVICE int nth_beyond(int n) const { return n < begin ? n : n + inside(); }
  };

  DEVICE Index width() const { return across.length * channels; }

  // A row beyond x may be out of an `Index`'s reach, and others are found from it.
  DEVICE const Input* line(Index row) const { return samples + int64(row) * down.x_step; }

  DEVICE static Halves converted(const Raw& raw) {
    Halves halves;
    repeat<ceil_div(group, 2)>([&](auto n) {
      if constexpr (sizeof(Input) == 1) {
        halves.at[n.value] = widened<n.value % 2 * 2>(raw.at[n.value / 2]);
      } else {
        halves.at[n.value] = raw.at[n.value];
      }
    });
    return halves;
  }

  // The unaligned groups that lie so far from a row's ends that the words around them are inside it.
  DEVICE Span whole_groups() const {
    constexpr int slack = 8 / sizeof(Input);
    return {groups, (slack - first_column + group - 1) / group, (width() - slack - first_column) / group};
  }

  DEVICE void stage_rows(uint16* plane) const {
    using Rows = Sweeps<rows, groups>;
    Rows::for_each([&](int row, int item, bool exists) {
      const int column = item * group;
      if constexpr (!aligned) exists &= item >= whole_groups().begin && item < whole_groups().end;
      const Index height = exists & is_inside(first_column + column, width()) ? down.length : 0;
      const Input* top = opaque(line(first_row + row) + (first_column + column));
      const auto source = [&](int n) { return top + int64(n * Rows::down) * down.x_step; };
      const auto target = [&](int n) { return plane + column + Buffer::offset(row, n * Rows::down); };
      const auto inside = [&](int n) { return is_inside(first_row + row + n * Rows::down, height); };
      if constexpr (sizeof(Input) == 2 && aligned) {
        if (!exists) return;
#pragma unroll
        for (int n = 0; n < Rows::count; ++n) {
          if (Rows::has_row(row, n))
            copy_async_or_zero(reinterpret_cast<Raw*>(target(n)), reinterpret_cast<const Raw*>(source(n)),
                               inside(n));
        }
      } else {
        using Loaded = Either<aligned, Aligned<sizeof(Raw)>, Unaligned<sizeof(Raw)>>;
        constexpr int batches = ceil_div(Rows::count, registers_in_flight * 4 / sizeof(Loaded));
        constexpr int batch = ceil_div(Rows::count, batches);
        // Loops with bounds that vary would not be unrolled, and the loads would go through local memory.
        repeat<batches>([&](auto number) {
          constexpr int first = decltype(number)::value * batch, count = least(batch, Rows::count - first);
          Loaded loaded[count] = {};
#pragma unroll
          for (int n = first; n < first + count; ++n) {
            if (Rows::has_row(row, n) & inside(n)) loaded[n - first].load(source(n));
          }
          issue_loads();
#pragma unroll
          for (int n = first; n < first + count; ++n) {
            if (exists & Rows::has_row(row, n))
              *reinterpret_cast<Halves*>(target(n)) = converted(loaded[n - first].words(source(n)));
          }
        });
      }
    });
  }

  // The groups that `stage_rows` leaves out, sample by sample.
  DEVICE void stage_row_ends(uint16* plane) const {
    const Span whole = whole_groups();
#pragma unroll 1
    for (uint32 item = threadIdx.x; item < rows * whole.beyond(); item += threads_per_tile) {
      const int row = item % rows, column = whole.nth_beyond(item / rows) * group;
      const Index length = is_inside(first_row + row, down.length) ? width() : 0,
                  first = first_column + column;
      const auto* source = reinterpret_cast<const Unsigned<sizeof(Input)>*>(line(first_row + row) + first);
      uint32 bits[group];
#pragma unroll
      for (int i = 0; i < group; ++i) bits[i] = is_inside(first + i, length) ? source[i] : 0;
      Raw raw = {};
#pragma unroll
      for (int i = 0; i < group; ++i) raw.at[i * sizeof(Input) / 4] |= bits[i] << i * sizeof(Input) % 4 * 8;
      *reinterpret_cast<Halves*>(plane + column + Buffer::offset(row)) = converted(raw);
    }
  }

  // Eight channels of two adjacent pixels become a pair in each of eight planes.
  DEVICE void stage_pixels(Buffer& buffer) const {
    constexpr int vectors = ceil_div(planes, 8), batch = 4;
    using Rows = Sweeps<rows, columns / 2 * vectors>;
    Rows::for_each([&](int row, int item, bool exists) {
      const int plane = item % vectors * 8, column = item / vectors * 2;
      const Input* top = line(first_row + row) + int64(first_column + column) * across.x_step + plane;
#pragma unroll
      for (int first = 0; first < Rows::count; first += batch) {
        Pixel pixels[batch][2] = {};
#pragma unroll
        for (int n = first; n < least(first + batch, Rows::count); ++n) {
          const bool inside =
              exists & Rows::has_row(row, n) & is_inside(first_row + row + n * Rows::down, down.length);
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            const Input* source = top + int64(n * Rows::down) * down.x_step + i * across.x_step;
            if (inside & is_inside(first_column + column + i, width()))
              pixels[n - first][i] = *reinterpret_cast<const Pixel*>(source);
          }
        }
#pragma unroll
        for (int n = first; n < least(first + batch, Rows::count); ++n) {
          if (!exists || !Rows::has_row(row, n)) continue;
          const auto& [left, right] = pixels[n - first];
          const int offset = Buffer::offset(row, n * Rows::down) + column;
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            *reinterpret_cast<uint32*>(buffer.at[plane + i] + offset) =
                (i % 2 ? high_halves : low_halves)(left.at[i / 2], right.at[i / 2]);
          }
        }
      }
    });
  }

  DEVICE void stage_margin(Buffer& buffer) const {
    // Only as far as some result reads.
    const auto reach = [](const Axis& axis) { return axis.outputs + axis.taps - 1 - axis.left; };
    const Span high(least<Index>(reach(down) - first_row, rows), -first_row, down.length - first_row);
    const Span wide(least<Index>(reach(across) * channels - first_column, columns), -first_column,
                    width() - first_column);
    const int in_whole_rows = high.beyond() * wide.size, all = in_whole_rows + high.inside() * wide.beyond();
#pragma unroll 1
    for (int item = threadIdx.x; item < all * planes; item += threads_per_tile) {
      const int plane = item % planes, n = item / planes, side = n - in_whole_rows;
      const int row = side < 0 ? high.nth_beyond(n / wide.size) : high.begin + side / wide.beyond();
      const int column = side < 0 ? n % wide.size : wide.nth_beyond(side % wide.beyond());
      const Index source = resolve(down, first_row + row);
      const RowPlace place(across, first_column + column);
      if (source == outside || place.blank) continue;
      const uint32 bits =
          reinterpret_cast<const Unsigned<sizeof(Input)>&>(line(source)[place.offset + plane]);
      buffer.at[plane][Buffer::offset(row) + column] = sizeof(Input) == 1 ? widened<0>(bits) : bits;
    }
  }
};

// One of this thread's sums, in float64 and with zero weights skipped, for what the tensor cores cannot do.
template <class WeightAt>
DEVICE float careful_sum(const HalfPatch::Buffer& patch, int strip, int fragment, int n, WeightAt weight_at) {
  const int row = lane_row() + rows_below_lane(fragment, n / 2), column = lane_column() + 8 * strip + n % 2;
  double sum = 0;
#pragma unroll 1
  for (int down = 0; down < Config::row_taps && !is_nan(sum); ++down) {
#pragma unroll 1
    for (int across = 0; across < Config::column_taps; ++across) {
      const double weight = weight_at(down, across);
      if (weight != 0)
        sum = fma(weight, double(HalfPatch::sample(patch, row + down, column + across * channels)), sum);
    }
  }
  return sum;
}

// A tile that went through memory, as the guard's later kernels see it: the samples that its windows span, in
// their own order, with bit masks of them; and its results, in patches of a few rows of one word.
//
// A window's first tap lies on the sample that has the result's own coordinates. A tile that wraps round
// spans more samples than it has points.

#pragma once

#include "fft_census.cuh"
#include "fft_tiles.cuh"

DEVICE uint32 bits_between(int low, int high) {
  return (1ull << clamp(high, 0, 32)) - (1ull << clamp(least(low, high), 0, 32));
}

DEVICE int index_of(int plane, int row, int column) { return plane << depth_bit | row << row_bit | column; }

// A bit for each sample of one kind. The summary has a bit for each word that is not zero, and the outline
// one for each such word of the summary.
struct Mask {
  uint32 *words, *summary, *outline;

  // The first word from `at` on that is not zero, or at least `stop`.
  DEVICE int next(int at, int stop) const {
#pragma unroll 1
    while (at < stop) {
      const uint32 groups = outline[at >> 10] >> (at >> 5 & 31);
      if (groups & 1) {
        if (const uint32 near = summary[at >> 5] >> (at & 31)) return at + __ffs(near) - 1;
      }
      at = groups > 1 ? (at & -32) + 32 * __ffs(groups >> 1) : (at | 1023) + 1;
    }
    return at;
  }
};

// Up to `segment_taps` taps along one row of the kernel. Its support has a bit for each that is not zero.
constexpr int segment_taps = 32 * warp_size;

struct alignas(8) Segment {
  uint16 first, count;  // its hull, from the first such tap to the last
  uint32 ragged;        // if the hull has zeros too: a bit for each word of the support that is not empty
};

class Span {
 public:
  const FftTile tile;
  const Census census;
  const int which;

  // `number` counts the batch's tiles.
  DEVICE Span(const Input* x, const Problem& problem, const Tiling& tiling, const Overlap& overlap,
              const Guard& guard, int64 first_transform, Notes* notes, uint32 number)
      : tile(problem, overlap, tiling.origin(first_transform + number / tiles_per_transform),
             number % tiles_per_transform),
        census(notes, guard, number / tiles_per_transform),
        which(number % tiles_per_transform),
        x(x + offset_of<&Axis::x_step, depth_axis>(problem, tile.origin)),
        problem(problem),
        rounds(guard.rounds),
        notes(notes),
        number(number) {}

  DEVICE const Axis& axis(int side) const { return problem.axes[depth_axis + side]; }

  DEVICE Mask mask(Kind kind) const {
    const uint32 count = rounds.mask_words, size = count + count / 32 + count / 1024 + 1;
    uint32* words = notes->at<uint32>(rounds.masks_at) + (int64(number) * kinds + kind) * size;
    return {words, words + count, words + count + count / 32};
  }

  // The masks' word for the first column of a row in their box.
  DEVICE int line(int plane, int row) const {
    return (plane - rounds.first[0]) * rounds.extent[1] + row - rounds.first[1] << rounds.pitch_bits;
  }

  // After `fft_masks`: where `count` adjacent windows may have such a sample under a tap other than zero.
  DEVICE Range reach(Kind kind, int side, int first, int count = 1) const {
    const Range samples = census.tally.samples[which][kind].along(side), taps = census.tally.taps.along(side);
    return {greatest<Index>(first + taps.first, samples.first),
            least<Index>(first + count - 1 + taps.end, samples.end)};
  }

  // Those of the word's windows that reach the columns of such samples.
  DEVICE uint32 near_box(Kind kind, int column) const {
    const Range samples = census.tally.samples[which][kind].along(2), taps = census.tally.taps.along(2);
    return bits_between(samples.first - taps.end + 1 - column, samples.end - taps.first - column);
  }

  DEVICE int segments_per_row() const { return ceil_div(axis(2).taps, segment_taps); }
  DEVICE Segment& segment(int n) const { return notes->at<Segment>(rounds.segments_at)[of_batch(n)]; }

  DEVICE uint32* support(int n) const {
    const int words = ceil_div(least<int>(axis(2).taps, segment_taps), 32);
    const int64 start = rounds.segments_at + int64(rounds.batch_size) * rounds.segments * sizeof(Segment);
    return notes->at<uint32>(start) + of_batch(n) * words;
  }

  // A segment's first tap from this one on that is not zero, or else `end`.
  DEVICE int next_tap(int n, int tap, int end) const {
#pragma unroll 1
    for (; tap < end; tap = (tap | 31) + 1) {
      if (const uint32 rest = support(n)[tap / 32] >> tap % 32) return tap + __ffs(rest) - 1;
    }
    return end;
  }

  DEVICE const StoredWeight* kernel(const Weights& weights) const {
    return weights.arrays[0] + offset_of<&Axis::kernel_step>(problem, tile.origin);
  }

  // Null where the whole row is `cval`.
  DEVICE const Input* samples(int plane, int row) const {
    const Index depth = source(0, plane), down = source(1, row);
    return depth == outside || down == outside ? nullptr
                                               : x + (depth * axis(0).x_step + down * axis(1).x_step);
  }

  DEVICE Accumulator sample(const Input* row, int column) const {
    const Index across = source(2, column);
    return !row || across == outside ? problem.cval : loaded(problem, row[across * x_column_step(problem)]);
  }

  // Whether the word that starts at this column lies in x; and if so its offset, and one of its samples.
  DEVICE bool is_word_inside(const Input* row, int column) const {
    return row && start(2) + column >= 0 && start(2) + column + 32 <= axis(2).length;
  }
  DEVICE Index offset_of_word(const Input* row, int column) const {
    return row - x + (start(2) + column) * x_column_step(problem);
  }
  DEVICE Accumulator sample_of_word(Index offset, int column) const {
    return loaded(problem, opaque(x + column * x_column_step(problem))[offset]);
  }

  DEVICE bool keeps(int side, int at) const {
    return at % side_stride(side) == 0 && at / side_stride(side) < tile.kept[side];
  }

  // The results that are kept, in the word that starts at this column.
  DEVICE uint32 kept(int plane, int row, int column) const {
    if (!keeps(0, plane) || !keeps(1, row)) return 0;
    if constexpr (side_stride(2) == 1) return bits_between(0, tile.kept[2] - column);
    uint32 found = 0;
    for (int i = 0; i < 32; ++i) found |= uint32(keeps(2, column + i)) << i;
    return found;
  }

  DEVICE Position result(int plane, int row, int column) const {
    Position position = tile.origin;
    position.along[depth_axis] += plane / side_stride(0);
    position.along[row_axis] += row / side_stride(1);
    position.along[column_axis] += column / side_stride(2);
    return position;
  }

  DEVICE Sample raw(Point* scratch, int index) const {
    const int64 points = Config::is_hermitian ? Config::stored_points : 32 * int64(rounds.words);
    return raw_sum(scratch + number / tiles_per_transform * points, position_of(index), which);
  }

 private:
  const Input* const x;
  const Problem& problem;
  const Rounds& rounds;
  Notes* const notes;
  const uint32 number;

  DEVICE int64 of_batch(int segment) const {
    return int64(number / tiles_per_transform) * rounds.segments + segment;
  }

  DEVICE Index start(int side) const {
    return tile.origin.along[depth_axis + side] * side_stride(side) - axis(side).left;
  }
  DEVICE Index source(int side, int at) const { return resolve(axis(side), start(side) + at); }
};

// Cuts the box down to this lane's part among so many, along the outermost sides that are long enough.
DEVICE void take_share(Range (&box)[3], uint32 lanes) {
  int lane_bits = 31 - __clz(lanes), own = threadIdx.x & lanes - 1;
#pragma unroll
  for (int side = 0; side < 3; ++side) {
    const int size = greatest<int>(box[side].end - box[side].first, 0);
    const int bits = side == 2 ? lane_bits : least(lane_bits, 31 - __clz(size | 1)),
              each = (size - 1 >> bits) + 1;
    box[side].first += (own & (1 << bits) - 1) * each;
    box[side].end = least<Index>(box[side].first + each, box[side].end);
    own >>= bits, lane_bits -= bits;
  }
}

// The first result in one box of a covering. Their numbers run on through the batch.
struct Corner {
  uint32 tile;  // of the batch
  int plane, row, column;

  DEVICE Corner(const Covering& boxes, uint32 number, int rows, int columns)
      : tile(boxes.count.quotient(number)) {
    const uint32 within = boxes.count.remainder(number), band = boxes.across.quotient(within);
    plane = boxes.down.quotient(band);
    row = rows * boxes.down.remainder(band);
    column = columns * boxes.across.remainder(within);
  }
};

struct Patch : Corner {
  DEVICE Patch(const Rounds& rounds, uint32 number) : Corner(rounds.patches, number, patch_rows, 32) {}

  DEVICE static bool any_holds(const Rounds& rounds, int plane, int row, int column) {
    return plane >= 0 && is_inside(row, rounds.patches.down.value * patch_rows) &&
           is_inside(column, rounds.patches.across.value * 32) &&
           word_of(rounds, plane, row, column) < rounds.patches.count.value * patch_rows;
  }

  // A tile's words of results are numbered patch by patch.
  DEVICE static uint32 word_of(const Rounds& rounds, uint32 plane, uint32 row, uint32 column) {
    const uint32 band = plane * rounds.patches.down.value + row / patch_rows;
    return (band * rounds.patches.across.value + column / 32) * patch_rows + row % patch_rows;
  }
};

// What `fft_settle` leaves to `fft_sparse` in one row of a patch.
struct alignas(8) Chore {
  uint32 touched;  // results whose windows hold an excluded sample
  uint32 pending;
};

// Which windows of a tile that went through memory hold a sample of some kind. A thread takes a word of
// results, and walks the lines of the kernel that lie over such samples until all are found. In a plane,
// a walk that is not over in a few steps is finished by the whole warp, for all the rows of a patch at once.

#pragma once

#include "fft_span.cuh"

// Bit i tells whether any of the `length` bits from i on is set, for a length of up to 32.
DEVICE uint32 smeared(uint64 bits, int length) {
  int reach = 1;
  for (; 2 * reach <= length; reach *= 2) bits |= bits >> reach;
  return bits | bits >> length - reach;
}

// One row of a mask. Its columns count from the masks' first, and those beyond either end are zero.
struct MaskRow {
  Mask mask;
  int line, words;

  DEVICE uint32 word(int at) const { return is_inside(at, words) ? mask.words[line + at] : 0; }
  DEVICE uint32 from(int column) const {
    return __funnelshift_r(word(column >> 5), word((column >> 5) + 1), column);
  }

  // The first word from `low` on that is not zero, or at least `high`.
  DEVICE int next(int low, int high) const {
    const int stop = line + least(high, words), at = mask.next(line + greatest(low, 0), stop);
    return at < stop ? at - line : high;
  }
  DEVICE bool any_word(int low, int high) const { return next(low, high) < high; }

  // A bit for each of the 32 runs of `length` that start from `column` on: whether it holds a sample.
  DEVICE uint32 reached(int column, int length) const {
    if (length == 0 || !any_word(column >> 5, (column + length + 30 >> 5) + 1)) return 0;
    const uint32 head = from(column);
    if (length < 32) return smeared(head | uint64(from(column + 32)) << 32, length);
    // All the runs hold the columns from `low` up to `high`.
    const int low = column + 31, high = column + length, first = low >> 5, last = high - 1 >> 5;
    if (any_word(first + 1, last) || word(first) & bits_between(low - 32 * first, high - 32 * first) ||
        word(last) & bits_between(low - 32 * last, high - 32 * last))
      return ~0u;
    const uint32 tail = from(high);
    return bits_between(0, 32 - __clz(head)) | (tail ? bits_between(__ffs(tail), 32) : 0);
  }

  // The same for one word of `taps`, a run at a time.
  DEVICE uint32 reached_by(int column, uint32 taps) const {
    const uint64 samples = from(column) | uint64(from(column + 32)) << 32;
    uint32 found = 0;
    while (taps && samples) {
      const uint32 rest = taps & taps + (taps & -taps);
      found |= smeared(samples >> __ffs(taps) - 1, __popc(taps ^ rest));
      taps = rest;
    }
    return found;
  }
};

constexpr int steps_alone = 12;  // before a thread's walk gets help
constexpr int unlimited_steps = 1 << 30;

// The windows of one word of results, as one of so many adjacent lanes that share its lines out sees them.
struct Dilation {
  const Span& span;
  const Rounds& rounds;
  int plane, row, column;
  int lanes = 1;
  // Of all its walks. Below zero, they were cut short, and may have missed some.
  int steps_left = unlimited_steps;

  // Those of `wanted` that hold a sample of this kind, under a weight other than zero. The whole warp must
  // call it.
  DEVICE uint32 holding(Kind kind, uint32 wanted) {
    // A lane soon finds or passes the odd hole, which the warp would have to try against each row's taps.
    if (patch_rows > 1) steps_left = kind == not_a_number && span.census.tally.any_zero_tap ? steps_alone : 1;
    uint32 found = wanted ? search(kind, wanted) : 0;
    if constexpr (patch_rows > 1) {
      const uint32 missed = steps_left < 0 ? wanted & ~found : 0, lane = threadIdx.x % warp_size;
#pragma unroll 1
      for (uint32 due = __ballot_sync(full_warp_mask, missed != 0); due;) {
        const int first = __ffs(due) - 1 & -patch_rows;
        due &= ~bits_between(first, first + patch_rows);
        Dilation patch = {span, rounds, from_lane(plane, first), from_lane(row, first),
                          from_lane(column, first)};
        const uint32 more = patch.search_patch(kind, from_lane(missed, first + lane % patch_rows));
        found |= is_inside(lane - first, patch_rows) ? more : 0;
      }
    }
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) found |= exchange(found, distance);
    return found;
  }

  DEVICE uint32 search(Kind kind, uint32 wanted) {
    if ((kind == nonzero || kind == loud) && span.census.is_scattered()) {
      const Reached reached = span.census.reached(span.which, Patch::word_of(rounds, plane, row, column));
      return wanted & (kind == loud ? reached.by_loud : reached.by_loud | reached.by_quiet);
    }
    Range box[3] = {span.reach(kind, 0, plane), span.reach(kind, 1, row), span.reach(kind, 2, column, 32)};
    if (lanes > 1) take_share(box, lanes);
    const Range planes = box[0], rows = box[1], columns = box[2];
    if (rows.end <= rows.first || columns.end <= columns.first) return 0;
    // A window that misses the samples' box would have the others walk every line with it.
    wanted &= span.near_box(kind, column);
    const Mask mask = span.mask(kind);
    uint32 missed = wanted;
#pragma unroll 1
    for (int depth = planes.first; depth < planes.end && missed && steps_left >= 0; ++depth) {
      const int top = span.line(depth, 0), stop = span.line(depth, rows.end - 1) + rounds.extent[2];
      const int line_of_top = (depth - plane) * span.axis(1).taps - row;
#pragma unroll 1
      for (int down = rows.first; missed && --steps_left >= 0; ++down) {
        const int word = mask.next(span.line(depth, down), stop);
        down = word < stop ? word - top >> rounds.pitch_bits : rows.end;
        if (down >= rows.end) break;
        missed &= ~under_line({mask, span.line(depth, down), rounds.extent[2]}, line_of_top + down, columns,
                              missed);
      }
    }
    return wanted & ~missed;
  }

  // The same by the whole warp, for the patch that starts with this word. A lane's `wanted` are of the row
  // that its number gives, modulo the patch's. Each lane tries a line of samples against the support's box.
  // The lines that pass are then handed round, one to each group of rows.
  DEVICE uint32 search_patch(Kind kind, uint32 wanted) {
    constexpr int groups = warp_size / patch_rows;
    const Range planes = span.reach(kind, 0, plane), rows = span.reach(kind, 1, row, patch_rows);
    const int lane = threadIdx.x % warp_size, height = rows.end - rows.first,
              lines = (planes.end - planes.first) * height;
    const auto samples = [&](int n) {
      return MaskRow{span.mask(kind), span.line(planes.first + n / height, rows.first + n % height),
                     rounds.extent[2]};
    };
    uint32 missed = wanted, sought = union_of_lanes(missed);
#pragma unroll 1
    for (int base = 0; base < lines && sought; base += warp_size) {
      const Range hull = span.census.tally.taps.along(2);
      const int start = column + hull.first - 32 * rounds.first[2];
      const uint32 in_box =
          base + lane < lines ? samples(base + lane).reached(start, hull.end - hull.first) : 0;
#pragma unroll 1
      for (uint32 left = ~0u; (left &= __ballot_sync(full_warp_mask, (in_box & sought) != 0));) {
        int from = -1;
#pragma unroll
        for (int group = 0; group < groups; ++group, left &= left - 1) {
          if (group == lane / patch_rows) from = __ffs(left) - 1;
        }
        const int n = base + from, tap = rows.first + n % height - row - lane % patch_rows;
        uint32 found = missed & from_lane(in_box, from & 31);
        if (from < 0 || !is_inside(tap, span.axis(1).taps)) found = 0;
        if (found && span.census.tally.any_zero_tap) {
          const int line = (planes.first + n / height - plane) * span.axis(1).taps + tap;
          found = under_line(samples(n), line, span.reach(kind, 2, column, 32), found);
        }
#pragma unroll
        for (int distance = patch_rows; distance < warp_size; distance *= 2)
          found |= exchange(found, distance);
        sought = union_of_lanes(missed &= ~found);
      }
    }
    return wanted & ~missed;
  }

  // Those of `wanted` with a sample under one line of the kernel. Its segments that lie over no sample are
  // passed over.
  DEVICE uint32 under_line(const MaskRow& samples, int line, Range columns, uint32 wanted) {
    const int per_row = span.segments_per_row(), start = column - 32 * rounds.first[2];
    if (per_row == 1) return under_segment(samples, start, line, wanted);
    const int end = ceil_div(columns.end, 32) - rounds.first[2];
    uint32 missed = wanted;
#pragma unroll 1
    for (int n = greatest<int>(columns.first - column - 31, 0) / segment_taps; missed && --steps_left >= 0;
         ++n) {
      const int word = samples.next(start + n * segment_taps >> 5, end);
      n = greatest(n, (32 * word - start - 31) / segment_taps);
      if (word >= end || n >= per_row) break;
      missed &= ~under_segment(samples, start + n * segment_taps, line * per_row + n, missed);
    }
    return wanted & ~missed;
  }

  DEVICE uint32 under_segment(const MaskRow& samples, int start, int number, uint32 wanted) {
    const Segment segment = span.segment(number);
    const bool is_sparse = segment.ragged && __popc(segment.ragged) <= 2;  // and quicker than its hull
    const uint32 in_hull =
        is_sparse ? wanted : wanted & samples.reached(start + segment.first, segment.count);
    uint32 missed = segment.ragged ? in_hull : 0;
#pragma unroll 1
    for (uint32 words = segment.ragged; words && missed && --steps_left >= 0; words &= words - 1) {
      const int word = __ffs(words) - 1;
      missed &= ~samples.reached_by(start + 32 * word, span.support(number)[word]);
    }
    return in_hull & ~missed;
  }

  // Those that have a sample other than zero at some random place in what they reach. At the edge of a
  // silence or of x few do, or they reach little,
  // and the few samples there cost less to sum than to transform.
  DEVICE uint32 crowded() const {
    const Range planes = span.reach(nonzero, 0, plane), rows = span.reach(nonzero, 1, row),
                columns = span.reach(nonzero, 2, column, 32);
    const auto size = [](Range range) { return int64(greatest<Index>(range.end - range.first, 0)); };
    // `fft_sparse` would walk the whole patch's rows, and whole words of each.
    const int64 products = size(planes) * (size(rows) + patch_rows - 1) * (size(columns) + warp_size);
    if (size(rows) * size(columns) == 0 || products <= rounds.most_products) return 0;
    uint32 fraction = Patch::word_of(rounds, plane, row, column) * golden_ratio;
    const auto pick = [&](Range range) {
      const int at = range.first + __umulhi(fraction, size(range));
      fraction *= size(range);
      return at;
    };
    const int depth = pick(planes), down = pick(rows), across = pick(columns);
    return MaskRow{span.mask(nonzero), span.line(depth, down), rounds.extent[2]}.from(across - 16 -
                                                                                      32 * rounds.first[2]);
  }
};

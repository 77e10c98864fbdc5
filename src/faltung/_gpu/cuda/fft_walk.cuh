// One thread's walk over the samples of one kind in a box, always in the same order. A *look* at the mask's
// summary shows 32 of its words: part of a row, or several short rows.

#pragma once

#include "fft_span.cuh"

class Walk {
 public:
  DEVICE Walk(const Span& span, const Rounds& rounds, Kind kind, const Range (&box)[3])
      : span(span),
        rounds(rounds),
        kind(kind),
        rows(box[1]),
        columns(box[2]),
        left(columns.first / 32 - rounds.first[2]),
        right(ceil_div(columns.end, 32) - rounds.first[2]),
        end(rows.first < rows.end && columns.first < columns.end ? box[0].end : box[0].first),
        look{int(box[0].first), int(rows.first), left - 32},
        in_box(bits_between(0, right - left)) {
    for (int pitch = 1 << rounds.pitch_bits; pitch < 32; pitch *= 2) in_box |= in_box << pitch;
  }

  DEVICE int plane() const { return look.plane; }
  DEVICE int row() const { return look.row + (across() >> rounds.pitch_bits); }
  DEVICE int column() const { return start() + __ffs(bits) - 1; }

  // Returns whether there was another.
  DEVICE bool advance() {
#pragma unroll 1
    for (bits &= bits - 1; !bits;) {
#pragma unroll 1
      for (words &= words - 1; !words; words = next_look()) {
        if (look.plane >= end) return false;
      }
      bits = span.mask(kind).words[span.line(look.plane, look.row) + across()] &
             bits_between(columns.first - start(), columns.end - start());
    }
    return true;
  }

 private:
  static constexpr int many_looks = 4;

  const Span& span;
  const Rounds& rounds;
  const Kind kind;
  const Range rows, columns;
  const int left, right, end;  // of the box's words in a row, and of its planes
  struct {
    int plane, row, word;
  } look;
  uint32 in_box;               // the words of a look that lie in the box's columns
  uint32 words = 0, bits = 0;  // still to visit: of this look, and of its first such word

  DEVICE int across() const { return look.word + __ffs(words) - 1; }
  DEVICE int start() const { return 32 * (rounds.first[2] + (across() & (1 << rounds.pitch_bits) - 1)); }

  DEVICE uint32 next_look() {
    const Mask mask = span.mask(kind);
    const int height = greatest(32 >> rounds.pitch_bits, 1);
    if ((look.word += 32) >= right) {
      look.word = left;
      if ((look.row += height) >= rows.end) look.row = rows.first, ++look.plane;
      if (look.plane >= end) return 0;
      if (rows.end - look.row > many_looks * height) {  // the outline is quicker to pass over empty rows
        const int last = span.line(look.plane, rows.end - 1);
        look.row = least(mask.next(span.line(look.plane, look.row), last), last) - span.line(look.plane, 0) >>
                   rounds.pitch_bits;
      }
    }
    const int first = span.line(look.plane, look.row) + look.word,
              stop = span.line(look.plane, least<int>(look.row + height, rows.end) - 1) + right;
    return __funnelshift_r(mask.summary[first >> 5], mask.summary[(first >> 5) + 1], first) & in_box &
           bits_between(0, stop - first);
  }
};

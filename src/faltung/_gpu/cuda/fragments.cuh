// How the tensor-core kernels share out a tile, and lay it out in shared memory.
//
// A fragment is 16x8 sums, spread over a warp. A warp has the tile's whole height and a few fragments of its
// width. Where channels come last a tile has several planes, with a team of warps for each.

#pragma once

#include "frame.cuh"

using Half = Config::Half;  // what the tensor cores multiply
constexpr bool is_bfloat = is_same<Half, bfloat16>;

constexpr int planes = threads_down, warps_across = threads_across / warp_size;
constexpr int fragments_down = Config::fragments_down, fragments_across = Config::fragments_across;
constexpr int tile_rows = 16 * fragments_down, tile_columns = 8 * fragments_across * warps_across;

// From one row of a fragment to its next, in rows of the tile: fragments are stacked, or they interleave.
constexpr int row_spacing = Config::separable ? 1 : fragments_down;

DEVICE int lane() { return threadIdx.x % warp_size; }
DEVICE int own_plane() { return thread_down(); }
DEVICE int warp_column() { return thread_across() / warp_size * 8 * fragments_across; }

// Where a lane's sums lie in the tile. Sum n of a fragment is in its `half` n / 2.
DEVICE int lane_row() { return lane() / 4 * row_spacing; }
DEVICE int lane_column() { return warp_column() + lane() % 4 * 2; }
DEVICE constexpr int rows_below_lane(int fragment, int half) {
  return (row_spacing == 1 ? 16 * fragment : fragment) + 8 * half * row_spacing;
}

DEVICE Position in_own_plane(Position origin) {
  origin.along[depth_axis] += own_plane();
  return origin;
}

struct Fragment {
  float at[4];

  // Outside the tensor cores, so that it rounds to nearest.
  DEVICE void add(float factor, const Fragment& term) {
#pragma unroll
    for (int n = 0; n < 4; ++n) at[n] = fmaf(factor, term.at[n], at[n]);
  }
};

// Fragments one above the other.
struct Strip {
  Fragment at[fragments_down];

  DEVICE bool is_finite() const {
    float total = 0;
#pragma unroll
    for (int n = 0; n < 4 * fragments_down; ++n) total = fmaf(0, at[n / 4].at[n % 4], total);
    return total == 0;
  }
};

struct Sums {
  Strip strips[fragments_across];

  DEVICE bool is_finite() const {
    bool all = true;
#pragma unroll
    for (const Strip& strip : strips) all &= strip.is_finite();
    return all;
  }
};

// The rows of a fragment are read or written together. So after every `row_spacing` rows comes a gap, which
// puts them an odd number of 16-byte vectors apart, and so in different banks.
template <class T, int rows, int columns>
struct alignas(16) Skewed {
  static constexpr int vector = 16 / sizeof(T), pitch = round_up(columns, vector << (row_spacing == 1));

  DEVICE static constexpr int offset(uint32 row) { return row * pitch + row / row_spacing * vector; }

  // Of the row so many `below` another. Where that is a constant, few of these take any instruction.
  DEVICE static int offset(uint32 row, uint32 below) {
    return offset(row + below % row_spacing) + offset(below - below % row_spacing);
  }

  T at[planes][rows * pitch + ceil_div(rows, row_spacing) * vector];
};

// Shares out rows of `across` items. A thread keeps to one column and takes every `down`-th row, so that its
// addresses in shared memory differ by constants.
template <int rows, int across>
struct Sweeps {
  static constexpr int down = clamp(threads_per_tile / across, 1, rows), count = ceil_div(rows, down);

  // Calls visit(first row, item in the row, whether there is one) in whole warps.
  template <class Visit>
  DEVICE static void for_each(Visit visit) {
#pragma unroll 1
    for (uint32 first = 0; first < down * across; first += threads_per_tile) {
      const uint32 item = first + threadIdx.x;
      if (item - lane() < down * across) visit(item / across, item % across, item < down * across);
    }
  }

  DEVICE static bool has_row(int first_row, int sweep) {
    return (sweep + 1) * down <= rows || first_row + sweep * down < rows;
  }
};

// So many bytes that move in one instruction, and stay in whole registers.
template <int bytes>
using Words = Packed<Unsigned<least(bytes, 4)>, ceil_div(bytes, 4)>;

// So many bytes on their way from an address that is a multiple of that.
template <int bytes>
struct Aligned {
  Words<bytes> own;

  DEVICE void load(const void* first) { own = *static_cast<const Words<bytes>*>(first); }
  DEVICE Words<bytes> words(const void*) const { return own; }
};

// The same from any address, read as the aligned 8-byte words around them. Those reach up to 8 bytes
// further either way.
template <int bytes>
struct Unaligned {
  static constexpr int count = ceil_div(bytes, 8) + 1;
  Words<8> around[count];

  DEVICE void load(const void* first) {
    const char* aligned = static_cast<const char*>(first) - uint64(first) % 8;
#pragma unroll
    for (int n = 0; n < count; ++n) around[n] = reinterpret_cast<const Words<8>*>(aligned)[n];
  }

  DEVICE Words<bytes> words(const void* first) const {
    const uint32 address = uint64(first);
    const auto word = [&](int n) {
      const uint32 near = around[n / 2].at[n % 2], far = around[(n + 1) / 2].at[(n + 1) % 2];
      return address & 4 ? far : near;
    };
    Words<bytes> shifted;
#pragma unroll
    for (int n = 0; n < bytes / 4; ++n)
      shifted.at[n] = __funnelshift_r(word(n), word(n + 1), address % 4 * 8);
    return shifted;
  }
};

// Eight channels of a pixel, where channels come last.
using Pixel = Words<16>;

DEVICE uint32 low_halves(uint32 a, uint32 b) { return __byte_perm(a, b, 0x5410); }
DEVICE uint32 high_halves(uint32 a, uint32 b) { return __byte_perm(a, b, 0x7632); }

DEVICE float first_of(uint32 pair) { return convert<float>(Half{uint16(pair)}); }
DEVICE float second_of(uint32 pair) { return convert<float>(Half{uint16(pair >> 16)}); }

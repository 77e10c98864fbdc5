// Which of a block's windows hold a flagged sample under a weight other than zero:
// the dilation of a bit mask.
//
// In a tile's linear index the weights' support is a few runs, one for each row of a plain kernel. A table
// whose bit i is the OR of 2^j adjacent flags from i on answers for any run up to twice that long, by two
// look-ups that overlap. So the table doubles its reach step by step, and each step serves its own runs.

#pragma once

#include "fft_block.cuh"
#include "fft_tiles.cuh"

constexpr int words_per_tile = points_per_block / 32, most_runs = 256;

struct alignas(16) BitTable {
  LaneMasks words[padded(words_per_tile)];

  DEVICE LaneMasks& at(uint32 word) { return words[padded(word % words_per_tile)]; }

  DEVICE void put(LaneMasks own) {
    if (threadIdx.x % warp_size < points_per_thread) at(own_word(threadIdx.x)) = own;
  }

  // The flags from this point on.
  DEVICE LaneMasks from(uint32 point) {
    const LaneMasks low = at(point / 32), high = at(point / 32 + 1);
    return __funnelshift_r(low, high, point) | LaneMasks(__funnelshift_r(low >> 32, high >> 32, point)) << 32;
  }
};

struct alignas(16) Support {
  int count;  // of runs; beyond `most_runs` they are not all listed
  int longest;
  struct Run {
    uint16 start, length;
  } runs[most_runs];
};

// Lists the runs of the weights that are not zero. It needs a barrier before it, and one after.
DEVICE void find_support(uint32 nonzero, BitTable& table, Support& support) {
  table.put(transposed(nonzero));
  if (threadIdx.x == 0) support.count = support.longest = 0;
  __syncthreads();
  for (int index = threadIdx.x; index < words_per_tile; index += block_threads) {
    const uint32 word = table.at(index), carry = index ? table.at(index - 1) >> 31 : 0;
    for (uint32 starts = word & ~(word << 1 | carry); starts; starts &= starts - 1) {
      const int start = 32 * index + __ffs(starts) - 1;
      int end = start;
      while (end < points_per_block && table.from(end) == ~0u) end += 32;
      end = least(end + greatest(__ffs(~uint32(table.from(end))) - 1, 0), points_per_block);
      const int number = atomicAdd(&support.count, 1);
      if (number < most_runs) support.runs[number] = {uint16(start), uint16(end - start)};
      atomicMax(&support.longest, end - start);
    }
  }
}

// Those of `wanted` whose windows hold one of the block's `flagged` samples. The whole block must call it.
OUT_OF_LINE Slots dilate(Slots flagged, Slots wanted, BitTable (&tables)[2], const Support& support) {
  if (!__syncthreads_or(flagged != 0)) return 0;
  LaneMasks spans = transposed(flagged), missed = transposed(wanted);
  const int point = 32 * own_word(threadIdx.x);
#pragma unroll 1
  for (int reach = 1, step = 0; reach <= support.longest; reach *= 2, ++step) {
    BitTable& table = tables[step % 2];
    table.put(spans);
    __syncthreads();
    // Lanes pick out this step's runs, 32 at a time.
    for (int base = 0; base < support.count; base += warp_size) {
      const int own = base + threadIdx.x % warp_size;
      const int length = own < support.count ? support.runs[own].length : 0;
      for (uint32 due = __ballot_sync(full_warp_mask, length >= reach && length < 2 * reach);
           due && __any_sync(full_warp_mask, missed != 0); due &= due - 1) {
        const auto run = support.runs[base + __ffs(due) - 1];
        missed &= ~(table.from(point + run.start) | table.from(point + run.start + run.length - reach));
      }
    }
    spans |= table.from(point + reach);
  }
  return wanted & ~transposed(missed);
}

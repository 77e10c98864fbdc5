// A thread for each input of a square tile, so that loading is one line. The threads on the rim have then
// done their work: only the inner ones, whose windows lie inside the tile, sum. Neighbouring tiles overlap.
//
//   +-----------+
//   | load only |
//   |  +-----+  |    side x side threads: all load once; the inner ones sum
//   |  |     |  |
//   |  +-----+  |
//   +-----------+
//
// Given: taps_y, taps_x, side.

#include "image.cuh"

constexpr int threads = side * side;
constexpr int inner_height = side - taps_y + 1, inner_width = side - taps_x + 1;

__constant__ float weights[taps_y][taps_x];

extern "C" __global__ void __launch_bounds__(threads)
    correlate(const float* x, float* out, Image image, int first_row) {
  __shared__ float tile[side][side];
  // Where this thread's window would start in the tile, and the sample at its centre.
  const int top = threadIdx.y - taps_y / 2, left = threadIdx.x - taps_x / 2;
  const int row = first_row + blockIdx.y * inner_height + top, column = blockIdx.x * inner_width + left;

  tile[threadIdx.y][threadIdx.x] = image.sample(x, row, column);
  __syncthreads();

  const bool is_inner = top >= 0 && top < inner_height && left >= 0 && left < inner_width;
  if (!is_inner || !image.holds(row, column)) return;

  float sum = 0;
  for (int i = 0; i < taps_y; ++i) {
    for (int j = 0; j < taps_x; ++j) sum += weights[i][j] * tile[top + i][left + j];
  }
  out[image.index(row, column)] = sum;
}

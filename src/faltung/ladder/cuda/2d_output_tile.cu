// A thread for each output of a square tile. Together they load the larger tile of inputs, halo and corners
// included, so edges are checked once a sample and not once a tap. The weights are in constant memory.
//
//   +-----------+
//   |   halo    |
//   |  +-----+  |    side x side threads: all load, some more than once; all sum
//   |  |     |  |
//   |  +-----+  |
//   +-----------+
//
// Given: taps_y, taps_x, side.

#include "image.cuh"

constexpr int threads = side * side;
constexpr int tile_height = side + taps_y - 1, tile_width = side + taps_x - 1;

__constant__ float weights[taps_y][taps_x];

extern "C" __global__ void __launch_bounds__(threads)
    correlate(const float* x, float* out, Image image, int first_row) {
  __shared__ float tile[tile_height][tile_width];
  const int top = first_row + blockIdx.y * side, left = blockIdx.x * side;

  for (int n = threadIdx.y * side + threadIdx.x; n < tile_height * tile_width; n += threads) {
    const int i = n / tile_width, j = n % tile_width;
    tile[i][j] = image.sample(x, top + i - taps_y / 2, left + j - taps_x / 2);
  }
  __syncthreads();

  float sum = 0;
  for (int i = 0; i < taps_y; ++i) {
    for (int j = 0; j < taps_x; ++j) sum += weights[i][j] * tile[threadIdx.y + i][threadIdx.x + j];
  }
  const int row = top + threadIdx.y, column = left + threadIdx.x;
  if (image.holds(row, column)) out[image.index(row, column)] = sum;
}

// A thread for each input of a cube in shared memory, and weights in constant memory. In three dimensions the
// halo is most of the tile: with 5 taps each way, only 64 of 512 threads have an output.
//
// Those in the block's first corner take them, each the window that starts at its own sample. The middle
// threads would span twice as many warps.
//
// Given: side, and what volume.cuh names.

#include "volume.cuh"

constexpr int threads = side * side * side;
constexpr int inner_depth = side - taps_z + 1;
constexpr int inner_height = side - taps_y + 1;
constexpr int inner_width = side - taps_x + 1;

__constant__ float weights[taps_z][taps_y][taps_x];

extern "C" __global__ void __launch_bounds__(threads)
    correlate(const float* x, float* out, Volume volume, int first_plane, int first_row) {
  __shared__ float tile[side][side][side];
  const int front = threadIdx.z, top = threadIdx.y, left = threadIdx.x;
  const int plane = first_plane + blockIdx.z * inner_depth + front;
  const int row = first_row + blockIdx.y * inner_height + top;
  const int column = blockIdx.x * inner_width + left;

  tile[front][top][left] = volume.sample(x, plane - taps_z / 2, row - taps_y / 2, column - taps_x / 2);
  __syncthreads();

  const bool has_window = front < inner_depth && top < inner_height && left < inner_width;
  if (!has_window || !volume.holds(plane, row, column)) return;

  float sum = 0;
  for (int i = 0; i < taps_z; ++i) {
    for (int j = 0; j < taps_y; ++j) {
      for (int k = 0; k < taps_x; ++k) sum += weights[i][j][k] * tile[front + i][top + j][left + k];
    }
  }
  out[volume.index(plane, row, column)] = sum / divisor;
}

// A thread for each input of a cube in shared memory; the inner ones sum, with weights from constant memory.
// In three dimensions the rim is most of the tile: with 5 taps each way, 64 threads of 512 have an output.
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
  // Where this thread's window would start in the tile, and the sample at its centre.
  const int front = threadIdx.z - taps_z / 2, top = threadIdx.y - taps_y / 2, left = threadIdx.x - taps_x / 2;
  const int plane = first_plane + blockIdx.z * inner_depth + front;
  const int row = first_row + blockIdx.y * inner_height + top;
  const int column = blockIdx.x * inner_width + left;

  tile[threadIdx.z][threadIdx.y][threadIdx.x] = volume.sample(x, plane, row, column);
  __syncthreads();

  const bool is_inner =
      front >= 0 && front < inner_depth && top >= 0 && top < inner_height && left >= 0 && left < inner_width;
  if (!is_inner || !volume.holds(plane, row, column)) return;

  float sum = 0;
  for (int i = 0; i < taps_z; ++i) {
    for (int j = 0; j < taps_y; ++j) {
      for (int k = 0; k < taps_x; ++k) sum += weights[i][j][k] * tile[front + i][top + j][left + k];
    }
  }
  out[volume.index(plane, row, column)] = sum / divisor;
}

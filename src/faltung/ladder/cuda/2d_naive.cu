// The definition, one output a thread. Every tap checks the image's edges and loads from global memory.
//
// Given: taps_y, taps_x.

#include "image.cuh"

extern "C" __global__ void correlate(const float* x, float* out, Image image, int first_row,
                                     const float* weights) {
  const int row = first_row + blockIdx.y * blockDim.y + threadIdx.y;
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (!image.holds(row, column)) return;

  float sum = 0;
  for (int i = 0; i < taps_y; ++i) {
    for (int j = 0; j < taps_x; ++j) {
      sum += weights[i * taps_x + j] * image.sample(x, row + i - taps_y / 2, column + j - taps_x / 2);
    }
  }
  out[image.index(row, column)] = sum;
}

// The definition, one output a thread. Every tap checks the volume's faces and loads from global memory.

#include "volume.cuh"

extern "C" __global__ void correlate(const float* x, float* out, Volume volume, int first_plane,
                                     int first_row, const float* weights) {
  const int plane = first_plane + blockIdx.z * blockDim.z + threadIdx.z;
  const int row = first_row + blockIdx.y * blockDim.y + threadIdx.y;
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (!volume.holds(plane, row, column)) return;

  float sum = 0;
  for (int i = 0; i < taps_z; ++i) {
    for (int j = 0; j < taps_y; ++j) {
      for (int k = 0; k < taps_x; ++k) {
        sum += weights[(i * taps_y + j) * taps_x + k] *
               volume.sample(x, plane + i - taps_z / 2, row + j - taps_y / 2, column + k - taps_x / 2);
      }
    }
  }
  out[volume.index(plane, row, column)] = sum / divisor;
}

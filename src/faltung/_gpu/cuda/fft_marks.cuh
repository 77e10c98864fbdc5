// Turns the guard's provisional marks into marks, if some result was not finite: see `fft_guard.cuh`.

#include "numbers.cuh"

extern "C" __global__ void fft_marks(bool* marks, int64 tiles) {
  const int64 tile = int64(blockIdx.x) * Config::threads + threadIdx.x;
  if (tile < tiles && marks[2 * tiles] && marks[tiles + tile]) marks[tile] = true;
}

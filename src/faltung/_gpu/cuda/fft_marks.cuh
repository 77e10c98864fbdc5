// Turns the guard's provisional marks into marks, if some result was not finite: see `fft_guard.cuh`.

#include "fft_notes.cuh"

extern "C" __global__ void fft_marks(int64 tiles, Notes* notes) {
  const int64 tile = int64(blockIdx.x) * Config::threads + threadIdx.x;
  if (tile < tiles && notes->any_hopeless && notes->marks()[tiles + tile]) notes->mark(tile, marked);
}

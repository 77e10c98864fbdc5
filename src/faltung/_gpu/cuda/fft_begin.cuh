// The first launch of a transform through memory. It clears the notes and leaves the call's addresses there,
// so that one CUDA graph of the later launches serves any arrays.

#include "fft_notes.cuh"

extern "C" __global__ void fft_begin(int64 x, int64 out, int64 weights, int64 any_negative_weight,
                                     int64 bytes, Notes* notes) {
  using Vector = Packed<uint64, 2>;
  const int64 own = int64(blockIdx.x) * Config::threads + threadIdx.x,
              all = int64(gridDim.x) * Config::threads;
  for (int64 at = sizeof(Notes) + own * sizeof(Vector); at < bytes; at += all * sizeof(Vector))
    *notes->at<Vector>(at) = {};
  if (own > 0) return;
  *notes = {};
  notes->x = x, notes->out = out, notes->weights = weights;
  notes->any_negative_weight = any_negative_weight;
}

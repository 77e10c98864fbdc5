// Tells a conditional node of a CUDA graph whether to run its body. The driver supplies the function.

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

extern "C" __global__ void graph_condition(unsigned long long handle, const unsigned* word) {
  cudaGraphSetConditional(handle, *word);
}

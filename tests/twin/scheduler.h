// What a kernel compiled for the host asks of the scheduler.

struct Dimensions {
  unsigned x, y, z;
};

extern Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace twin {
template <unsigned long... n>
struct Indices {};

extern void* shared;
extern void** arguments;
extern const unsigned long* argument_sizes;
extern int argument_count;

int lane();
bool block_barrier(bool vote);
// Waits for the warp; returns what each of its lanes gave, valid until the next exchange.
const unsigned long long* warp_exchange(unsigned long long value);
int exchanges_so_far();
unsigned ballot(bool vote);
// Of 16x8 by 8x8, with the operands of cuda/hardware.cuh.
void multiply_matrices(float* c, const unsigned* a, unsigned b, bool is_bfloat);
void defer_copy(void* target, const void* source, int size);
void commit_copies();
void await_copies(int pending);
[[noreturn]] void fail(const char* cause);
}  // namespace twin

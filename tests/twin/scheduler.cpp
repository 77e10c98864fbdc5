// Runs a kernel's blocks one after another, and a block's threads as fibers. It is as hostile as CUDA allows:
//
// - A warp runs as far ahead of the others as barriers let it, and successive blocks run in opposite orders.
// - An asynchronous copy spoils its target at once, and lands only when it is waited for.
// - Shared memory starts as a huge finite number (a NaN would only be repaired), and ends at a guard page.
//
// A stray access or a barrier that not all threads reach ends the launch with a message.

#include "scheduler.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "tensor_cores.h"

Dimensions threadIdx, blockIdx, blockDim, gridDim;

namespace twin {
void* shared;
void** arguments;
const unsigned long* argument_sizes;
int argument_count;

namespace {
// Stacks a power of two apart would all compete for the same few lines of the cache.
constexpr size_t stack_bytes = (1 << 17) + 17 * 64;
constexpr size_t shared_bytes = 1 << 18, guard_bytes = 1 << 18;
constexpr int warp_size = 32, most_threads = 1024;

enum class State { ready, at_warp_barrier, at_block_barrier, done };

struct Copy {
  void* target;
  const void* source;
  int size, group;
};

// The compiler's own jumps save three words, and are several times as quick as the library's.
using Jump = void* [5];

struct Fiber {
  Jump resume;
  Dimensions index;
  bool started;
  State state;
  int exchanges, groups;
  std::vector<Copy> copies;
};

Fiber fibers[most_threads];
int current, direction, warp_end;  // lanes run in turn, until they come to `warp_end`
Jump scheduler;
sigjmp_buf launcher;
void (*entry)();
const char* failure;
bool votes, verdict;
// Two sets, so that a lane may give its next value while another still reads the last.
unsigned long long lanes[most_threads / warp_size][2][warp_size];
unsigned ballots[most_threads / warp_size][2];

char* reserve(size_t size) {
  void* start = mmap(nullptr, size + 2 * guard_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(static_cast<char*>(start) + guard_bytes, size, PROT_READ | PROT_WRITE);
  return static_cast<char*>(start) + guard_bytes;
}

[[noreturn]] void resume(int thread);

void suspend(State state) {
  fibers[current].state = state;
  if (!__builtin_setjmp(fibers[current].resume)) resume(current + direction);
}

void run_fiber() {
  for (;;) {
    entry();
    suspend(State::done);
  }
}

// swapcontext makes a system call each time, so a context only starts a fiber.
[[gnu::noinline]] void start(int thread) {
  static char* stacks = reserve(most_threads * stack_bytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + thread * stack_bytes, 0, stack_bytes};
  makecontext(&context, run_fiber, 0);
  fibers[thread].started = true;
  setcontext(&context);
}

// The warp's next lane that is ready, from this one on; or else the scheduler.
[[gnu::noinline]] void resume(int thread) {
  while (thread != warp_end && fibers[thread].state != State::ready) thread += direction;
  if (thread == warp_end) __builtin_longjmp(scheduler, 1);
  current = thread, threadIdx = fibers[thread].index;
  if (!fibers[thread].started) start(thread);
  __builtin_longjmp(fibers[thread].resume, 1);
}

[[gnu::noinline]] void run_lanes(int first) {
  if (!__builtin_setjmp(scheduler)) resume(first);
}

int count(int first, int last, State state) {
  return std::count_if(fibers + first, fibers + last,
                       [&](const Fiber& fiber) { return fiber.state == state; });
}

void release(int first, int last, State state) {
  for (int thread = first; thread < last; ++thread) {
    if (fibers[thread].state == state) fibers[thread].state = State::ready;
  }
}

void run_warp(int first, int last, bool backwards) {
  for (;;) {
    direction = backwards ? -1 : 1, warp_end = backwards ? first - 1 : last;
    run_lanes(backwards ? last - 1 : first);
    const int waiting = count(first, last, State::at_warp_barrier);
    if (waiting == 0) return;
    if (waiting < last - first) fail("only some lanes of a warp reached a shuffle");
    release(first, last, State::at_warp_barrier);
  }
}

void run_block(int threads, bool backwards) {
  for (int thread = 0; thread < threads; ++thread) {
    Fiber& fiber = fibers[thread];
    fiber.state = State::ready;
    fiber.index = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
    fiber.exchanges = fiber.groups = 0;
    fiber.copies.clear();
  }
  const int warps = (threads + warp_size - 1) / warp_size;
  for (;;) {
    votes = false;
    for (int n = 0; n < warps; ++n) {
      const int first = (backwards ? warps - 1 - n : n) * warp_size;
      run_warp(first, std::min(first + warp_size, threads), backwards);
    }
    const int waiting = count(0, threads, State::at_block_barrier);
    if (waiting == 0) return;
    if (waiting < threads) fail("only some threads of a block reached a barrier");
    verdict = votes;
    release(0, threads, State::at_block_barrier);
  }
}

void on_signal(int signal) {
  fail(signal == SIGSEGV || signal == SIGBUS ? "an access out of bounds" : "a misaligned access or a trap");
}
}  // namespace

void fail(const char* cause) {
  failure = cause;
  siglongjmp(launcher, 1);
}

int lane() { return current % warp_size; }

bool block_barrier(bool vote) {
  votes |= vote;
  suspend(State::at_block_barrier);
  return verdict;
}

const unsigned long long* warp_exchange(unsigned long long value) {
  unsigned long long* values = lanes[current / warp_size][fibers[current].exchanges++ % 2];
  values[lane()] = value;
  suspend(State::at_warp_barrier);
  return values;
}

int exchanges_so_far() { return fibers[current].exchanges; }

unsigned ballot(bool vote) {
  unsigned& bits = ballots[current / warp_size][fibers[current].exchanges++ % 2];
  bits = bits & ~(1u << lane()) | unsigned(vote) << lane();
  suspend(State::at_warp_barrier);
  return bits;
}

void defer_copy(void* target, const void* source, int size) {
  if ((uintptr_t(target) | uintptr_t(source)) % size) fail("a misaligned asynchronous copy");
  memset(target, 0x5a, size);
  fibers[current].copies.push_back({target, source, size, fibers[current].groups});
}

void commit_copies() { ++fibers[current].groups; }

void await_copies(int pending) {
  Fiber& fiber = fibers[current];
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->group < fiber.groups - pending; ++copy) {
    memcpy(copy->target, copy->source, copy->size);
  }
  fiber.copies.erase(fiber.copies.begin(), copy);
}

// Returns null, or what went wrong.
extern "C" const char* launch(void (*kernel)(), const Dimensions* grid, const Dimensions* block,
                              size_t dynamic, void** values, const unsigned long* sizes, int count,
                              bool backwards) {
  static char* shared_end = reserve(shared_bytes) + shared_bytes;
  entry = kernel, gridDim = *grid, blockDim = *block;
  arguments = values, argument_sizes = sizes, argument_count = count;
  shared = shared_end - (dynamic + 15) / 16 * 16;
  failure = nullptr;

  const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP};
  struct sigaction action = {}, before[4];
  action.sa_handler = on_signal;
  for (int n = 0; n < 4; ++n) sigaction(signals[n], &action, &before[n]);
  if (sigsetjmp(launcher, true)) {
    for (Fiber& fiber : fibers) fiber.started = false;
  } else {
    for (size_t n = 0; n < size_t(grid->x) * grid->y * grid->z; ++n) {
      blockIdx = {unsigned(n % grid->x), unsigned(n / grid->x % grid->y), unsigned(n / grid->x / grid->y)};
      memset(shared, 0x5a, dynamic);
      run_block(block->x * block->y * block->z, (n + backwards) % 2);
    }
  }
  for (int n = 0; n < 4; ++n) sigaction(signals[n], &before[n], nullptr);
  return failure;
}
}  // namespace twin

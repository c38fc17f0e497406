// Enough of CUDA for a host compiler to build the kernel's CUDA branch, and for a CPU to run it.
// A warp's threads are coroutines. Each runs alone until it votes, so a thread that relies on any
// other order, or that leaves while the others vote, gives a wrong result or an error.
#include <ucontext.h>

#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <vector>

#define __CUDACC__
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local

using cudaStream_t = void*;
using cudaError_t = const char*;

struct Index {
  unsigned x;
};

static thread_local Index threadIdx, blockIdx;
static thread_local cudaError_t last_error;

static thread_local struct {
  ucontext_t scheduler, threads[32];
  int voters, ayes;
  bool outcome;
  std::function<void()> kernel;
} warp;

inline cudaError_t cudaGetLastError() { return last_error; }
inline const char* cudaGetErrorString(cudaError_t error) { return error; }

inline bool __any_sync(unsigned, int vote) {
  warp.voters++;
  warp.ayes += vote != 0;
  swapcontext(&warp.threads[threadIdx.x], &warp.scheduler);
  return warp.outcome;
}

inline void __syncwarp() { __any_sync(~0u, 0); }

template <class Number>
void atomicAdd(Number* place, Number term) {
  *place += term;
}

// It ticks at each reading, so that threads disagree on the time, and runs pause often.
inline uint64_t global_timer() {
  static thread_local uint64_t now;
  return now += 1'000'000;
}

inline void run_blocks(int blocks, int threads, int, cudaStream_t, std::function<void()> kernel) {
  constexpr size_t kStackBytes = 1 << 17;
  last_error = threads == 32 ? std::getenv("LAUNCH_ERROR") : "a block is not one warp";
  warp.kernel = kernel;
  for (blockIdx.x = blocks; !last_error && blockIdx.x--;) {
    std::vector<char> stacks(32 * kStackBytes, -1);  // So a float that was never set is NaN.
    for (int n = 0; n < 32; n++) {
      getcontext(&warp.threads[n]);
      warp.threads[n].uc_stack.ss_sp = &stacks[n * kStackBytes];
      warp.threads[n].uc_stack.ss_size = kStackBytes;
      warp.threads[n].uc_link = &warp.scheduler;
      makecontext(&warp.threads[n], [] { warp.kernel(); }, 0);
    }
    do {
      warp.voters = warp.ayes = 0;
      for (threadIdx.x = 0; threadIdx.x < 32; threadIdx.x++) {
        swapcontext(&warp.scheduler, &warp.threads[threadIdx.x]);
      }
      warp.outcome = warp.ayes > 0;
    } while (warp.voters == 32);
    if (warp.voters) last_error = "some threads left while the others voted";
  }
}

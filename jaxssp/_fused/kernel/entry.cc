// The entry points: how XLA hands a tile to the CPU or to CUDA.

#include <chrono>

#include "rollout.h"

#define EXPORT __attribute__((visibility("default")))

namespace jaxssp {
namespace {

constexpr size_t kAlignment = 128;

// A group's share of the workspace. Its layers follow it.
struct Workspace {
  Regression regression;
  Tables tables;
  Agent::OwnTables own_tables;
#ifndef __CUDACC__
  Seed seeds[kLanes];  // On CUDA a thread has its own.
#endif
};

size_t group_bytes(int layers) { return sizeof(Workspace) + layers * sizeof(Layer); }

// What the kernel is launched with.
struct Call {
  Arguments x;
  Agent::Arrays arrays;
};

INLINE Agent agent_in(Workspace& space, Regression& regression, const Call& call, Seed* seeds,
                      Agent::Memory* memories) {
  const Group group = {call.x, regression, space.tables, reinterpret_cast<Layer*>(&space + 1),
                       seeds};
  return {group, call.arrays, memories, space.own_tables};
}

int groups_of(int seeds) { return (seeds - 1) / kGroup + 1; }

#ifdef __CUDACC__

// Every pass of a plan reads the whole regression, so it stays on the chip if it fits there.
constexpr bool kOnChip = sizeof(Regression) <= 48 * 1024;

INLINE uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void __launch_bounds__(kGroup)
    advance_warp(const __grid_constant__ Call call, char* workspace, size_t stride) {
  const uint64_t deadline = nanoseconds() + uint64_t(*call.x.seconds * 1e9f);
  Seed seed;
  Agent::Memory memory;
  Workspace& space = *reinterpret_cast<Workspace*>(workspace + blockIdx.x * stride);
  Regression* regression = &space.regression;
  if constexpr (kOnChip) {
    __shared__ Regression on_chip;
    regression = &on_chip;
  }
  advance(agent_in(space, *regression, call, &seed, &memory), blockIdx.x * kGroup + threadIdx.x,
          [=] { return any(nanoseconds() > deadline); });
}

int groups_at_once(int seeds) { return groups_of(seeds); }

XLA_FFI_Error* launch(const XLA_FFI_CallFrame& frame, const Call& call, char* workspace) {
  XLA_FFI_Stream_Get_Args asked = {};
  asked.struct_size = XLA_FFI_Stream_Get_Args_STRUCT_SIZE;
  asked.ctx = frame.ctx;
  if (XLA_FFI_Error* error = frame.api->XLA_FFI_Stream_Get(&asked)) return error;
  const auto stream = static_cast<cudaStream_t>(asked.stream);
  const Arguments& x = call.x;
  advance_warp<<<groups_of(x.seeds), kGroup, 0, stream>>>(call, workspace, group_bytes(x.layers));
  const cudaError_t error = cudaGetLastError();
  return error ? failure(frame, cudaGetErrorString(error)) : nullptr;
}

#else

int groups_at_once(int) { return 1; }

// The groups take turns in one workspace, and share the time.
XLA_FFI_Error* launch(const XLA_FFI_CallFrame&, const Call& call, char* workspace) {
  const Arguments& x = call.x;
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  const int groups = groups_of(x.seeds);
  Agent::Memory memories[kLanes] = {};
  Workspace& space = *reinterpret_cast<Workspace*>(workspace);
  const Agent agent = agent_in(space, space.regression, call, space.seeds, memories);
  for (int n = 0; n < groups; n++) {
    const auto deadline = start + std::chrono::duration<double>(*x.seconds * (n + 1) / groups);
    advance(agent, int64_t{n} * kGroup, [=] { return Clock::now() > deadline; });
  }
  return nullptr;
}

#endif

ONCE_A_CALL Call arguments_of(Leaves& leaves) {
  const Branch root = {leaves, {}};
  Call call = {};
  find_problem(root["job"], call.x);
  find_run(root, call.x);
  call.arrays.find(root["job.agent"], root["progress.state.agent_state"], call.x);
  return call;
}

}  // namespace
}  // namespace jaxssp

extern "C" EXPORT size_t workspace_bytes(int seeds, int layers) {
  return jaxssp::groups_at_once(seeds) * jaxssp::group_bytes(layers) + jaxssp::kAlignment;
}

extern "C" EXPORT XLA_FFI_Error* advance_tile(XLA_FFI_CallFrame* frame) {
  using namespace jaxssp;
  if (tell_version(frame)) return nullptr;
  Leaves leaves = {*frame, {}};
  const Call call = arguments_of(leaves);
  if (*leaves.error.letters) return failure(*frame, leaves.error.letters);
  char* workspace = static_cast<char*>(leaves.workspace());
  return launch(*frame, call, workspace + -reinterpret_cast<uintptr_t>(workspace) % kAlignment);
}

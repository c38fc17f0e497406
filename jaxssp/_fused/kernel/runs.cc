// The entry point for a small finite problem: the kernel takes a tile through many episodes.

#include "device.h"
#include "rollout.h"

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

int groups_of(int seeds) { return (seeds - 1) / kGroup + 1; }

struct Call {
  Arguments x;
  Agent::Arrays arrays;
  char* workspace;
  size_t stride;

  void find(const Branch& call) {
    find_problem(call["job"], x);
    find_run(call, x);
    arrays.find(call["job.agent"], call["progress.state.agent_state"], x);
    call.find("workspace", workspace);
    workspace += -reinterpret_cast<uintptr_t>(workspace) % kAlignment;
    stride = group_bytes(x.layers);
  }

  XLA_FFI_Error* run(const XLA_FFI_CallFrame& frame) const;

  INLINE Agent agent_in(Workspace& space, Regression& regression, Seed* seeds,
                        Agent::Memory* memories) const {
    const Group group = {x, regression, space.tables, reinterpret_cast<Layer*>(&space + 1), seeds};
    return {group, arrays, memories, space.own_tables};
  }
};

#ifdef __CUDACC__

// Every pass of a plan reads the whole regression, so it stays on the chip if it fits there.
constexpr bool kOnChip = sizeof(Regression) <= 48 * 1024;

__global__ void __launch_bounds__(kGroup) advance_warp(const __grid_constant__ Call call) {
  const uint64_t deadline = deadline_in(*call.x.counts.seconds);
  Seed seed;
  Agent::Memory memory;
  Workspace& space = *reinterpret_cast<Workspace*>(call.workspace + blockIdx.x * call.stride);
  Regression* regression = &space.regression;
  if constexpr (kOnChip) {
    __shared__ Regression on_chip;
    regression = &on_chip;
  }
  advance(call.agent_in(space, *regression, &seed, &memory), blockIdx.x * kGroup + threadIdx.x,
          [=] { return any(nanoseconds() > deadline); });
}

int groups_at_once(int seeds) { return groups_of(seeds); }

XLA_FFI_Error* Call::run(const XLA_FFI_CallFrame& frame) const {
  return launch(frame, advance_warp, x.curves.seeds, *this);
}

#else

int groups_at_once(int) { return 1; }

// The groups take turns in one workspace, and share the time.
XLA_FFI_Error* Call::run(const XLA_FFI_CallFrame&) const {
  const int groups = groups_of(x.curves.seeds);
  Agent::Memory memories[kLanes] = {};
  Workspace& space = *reinterpret_cast<Workspace*>(workspace);
  const Agent agent = agent_in(space, space.regression, space.seeds, memories);
  for (int n = 0; n < groups; n++) {
    const uint64_t deadline = deadline_in(*x.counts.seconds / groups);
    advance(agent, int64_t{n} * kGroup, [=] { return nanoseconds() > deadline; });
  }
  return nullptr;
}

#endif

}  // namespace
}  // namespace jaxssp

EXPORT size_t workspace_bytes(int seeds, int layers) {
  return jaxssp::groups_at_once(seeds) * jaxssp::group_bytes(layers) + jaxssp::kAlignment;
}

EXPORT_HANDLER(advance_tile, jaxssp::Call)

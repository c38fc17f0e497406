// The entry points for a problem that XLA simulates: the kernel does all else in each step.
// See `_fused/_steps.py`.
//
// The header that JAXSSP_AGENT names defines `Agent`, with these members:
//
//   Team          The threads that work on one seed.
//   Arrays        Its large arrays, which it changes in place, with `find` to fill them.
//   Scalars       Likewise its settings and the rest of its memory, which `exchange` copies.
//   Sight         Likewise what it sees of each seed's state.
//   Memory        What it keeps of a seed between two steps, beside its `own_bytes(size)`.
//   Scratch       What it needs within a step.
//   arrays, seed, memory, own, scratch    In this order.
//   observe       Records a step, and returns whether to plan.
//   act           Returns an available action, or A if there is none.
//   plan, status

#include "device.h"
#include "draws.h"
#include "run.h"
#include "team.h"
#include HEADER_OF(JAXSSP_AGENT)

namespace jaxssp {
namespace {

using Team = Agent::Team;

// A seed's share of the workspace. The agent's own bytes follow it.
struct alignas(64) Seed {
  Run run;
  Agent::Memory memory;
  Key act_stream;
  Real best;  // V* of the start, or 0.
  uint64_t deadline;
  bool is_new, is_paused, has_acted;
};

size_t seed_bytes(int size) { return sizeof(Seed) + (Agent::own_bytes(size) + 63) / 64 * 64; }

// What both calls have.
struct Tile {
  Curves curves;
  Agent::Arrays arrays;
  char* workspace;
  size_t stride;

  void find_tile(const Branch& call) {
    curves.find(call);
    arrays.find(call);
    call.find("workspace", workspace);
    stride = size_t(call.length("workspace", 1)) * call.length("workspace", 2);
  }

  // Calls `work(seed, agent)` for seed n, and keeps what it changes.
  template <class Work>
  INLINE void visit(int64_t n, Agent::Scratch& scratch, Work work) const {
    char* const place = workspace + n * stride;
    Seed seed;
    memcpy(&seed, __builtin_assume_aligned(place, 16), sizeof seed);
    work(seed, Agent{arrays, n, seed.memory, place + sizeof seed, scratch});
    Team::alone([&] { memcpy(__builtin_assume_aligned(place, 16), &seed, sizeof seed); });
  }
};

#ifdef __CUDACC__

template <class Call>
__global__ void __launch_bounds__(kGroup) for_own_seed(const __grid_constant__ Call call) {
  const int64_t n = (int64_t{blockIdx.x} * kGroup + threadIdx.x) / Team::kSize;
  if (n >= call.curves.seeds) return;
  if constexpr (Team::kSize == kGroup) {
    __shared__ Agent::Scratch scratch;
    call(n, scratch);
  } else {
    Agent::Scratch scratch;
    call(n, scratch);
  }
}

template <class Call>
XLA_FFI_Error* for_each_seed(const XLA_FFI_CallFrame& frame, const Call& call) {
  return launch(frame, for_own_seed<Call>, int64_t{call.curves.seeds} * Team::kSize, call);
}

#else

template <class Call>
XLA_FFI_Error* for_each_seed(const XLA_FFI_CallFrame&, const Call& call) {
  Agent::Scratch scratch = {};  // A Pack may reach past what an agent fills.
  for (int n = 0; n < call.curves.seeds; n++) call(n, scratch);
  return nullptr;
}

#endif

// Fills the workspace before the first step of a chunk, or empties it after the last.
template <Direction kDirection>
struct Exchange : Tile {
  Run::Arrays counts;
  Agent::Scalars scalars;
  const uint32_t* act_keys;
  const Real* best;

  void find(const Branch& call) {
    find_tile(call);
    counts.find(call);
    scalars.find(call["job.agent"], call["progress.state.agent_state"]);
    call.find("act_keys", act_keys);
    call.find("best", best);
  }

  XLA_FFI_Error* run(const XLA_FFI_CallFrame& frame) const { return for_each_seed(frame, *this); }

  INLINE void operator()(int64_t n, Agent::Scratch& scratch) const {
    visit(n, scratch, [&](Seed& seed, const Agent& agent) {
      seed.run.index = n;
      seed.run.copy_run<kDirection>(counts);
      agent.exchange<kDirection>(scalars);
      seed.act_stream = {act_keys[2 * n], act_keys[2 * n + 1]};
      seed.best = best[n];
      seed.deadline = deadline_in(*counts.seconds);
      seed.is_new = true;
      seed.is_paused = seed.has_acted = false;
    });
  }
};

// Takes the step that XLA has simulated for each seed's last action, and chooses the next one.
struct Step : Tile {
  static constexpr int kStepsBetweenClocks = 32;

  Agent::Sight upcoming;
  const Real *cost, *gap;
  const bool* at_goal;
  int32_t* order;  // [seeds, 5] See `_steps._Order`.

  void find(const Branch& call) {
    find_tile(call);
    upcoming.find(call["upcoming"]);
    call.find("cost", cost);
    call.find("gap", gap);
    call.find("at_goal", at_goal);
    call.find("order", order);
  }

  XLA_FFI_Error* run(const XLA_FFI_CallFrame& frame) const { return for_each_seed(frame, *this); }

  PHASE void operator()(int64_t n, Agent::Scratch& scratch) const {
    visit(n, scratch, [&](Seed& seed, const Agent& agent) {
      Run& run = seed.run;
      int action = order[5 * n];
      const bool takes = seed.has_acted && run.accepts(action < A, cost[n], gap[n]);
      if (takes) {
        run.wants_plan = agent.observe(action, cost[n], at_goal[n], upcoming);
        run.status = agent.status();
        run.count(curves, cost[n], gap[n], at_goal[n], seed.best);
        if (run.wants_plan || run.steps % kStepsBetweenClocks == 0) {
          seed.is_paused = Team::any(nanoseconds() > seed.deadline);
        }
      }
      if (run.is_running() && !seed.is_paused && run.wants_plan) {
        agent.plan(upcoming);
        run.status = agent.status();
        run.plans++;
        run.wants_plan = false;
      }
      seed.has_acted = run.is_running() && !seed.is_paused;
      // XLA goes on simulating a seed that has stopped, so that one needs an available action too.
      if (takes || seed.is_new) action = agent.act(upcoming, seed.act_stream, run.steps);
      seed.is_new = false;
      Team::alone([&] {
        const int32_t next[] = {action, run.steps, run.episodes, takes, seed.has_acted};
        for (int i = 0; i < 5; i++) order[5 * n + i] = next[i];
      });
    });
  }
};

}  // namespace
}  // namespace jaxssp

EXPORT size_t workspace_bytes(int size) { return jaxssp::seed_bytes(size); }

EXPORT_HANDLER(open_tile, jaxssp::Exchange<jaxssp::kRead>)
EXPORT_HANDLER(step_tile, jaxssp::Step)
EXPORT_HANDLER(close_tile, jaxssp::Exchange<jaxssp::kWrite>)

// The arrays of a tile, which are the leaves of the rollout's `Job` and `Progress`.
// They are found by their pytree paths, and those of `Progress` have seeds on their first axis.
#pragma once

#include "run.h"

namespace jaxssp {

constexpr int S = JAXSSP_STATES, D = JAXSSP_DIM;
constexpr bool kOwnProblems = JAXSSP_OWN_PROBLEMS;  // Each seed has its own tables.

// What all agents share. An array that the job lacks is null.
struct Arguments {
  // Sizes that need no new build.
  int slots, hubs, starts, layers, trajectory_steps;

  // The problem.
  const Real *features, *costs, *move_costs, *cdf, *hub_cdf, *initial_cdf, *gaps, *initial_value;
  const int32_t *targets, *initial_states;
  const bool* mask;

  // The run.
  Run::Arrays counts;
  Curves curves;
  const uint32_t *step_keys, *reset_keys, *act_keys, *plan_keys;
  int32_t* state;
  struct {
    int32_t *state, *action, *next_state, *upcoming;
    Real* cost;
    bool *at_goal, *valid;
  } trajectory;

  // The agent's regression, from `find_regression`.
  SumArrays gram, cost_sums, arrivals, novelty;
  Real *root, *whiten, *offset, *gain, *widths;
  bool* finite;

  // The weights of its plan. The agent finds these, and sets `layers`.
  Real* table;     // [seeds, layers, D]
  int32_t* depth;  // The layers in use; null if there is only one.
};

inline void find_problem(const Branch& job, Arguments& x) {
  const auto env = job["env"];
  env.find("space.table", x.features);
  env.find("space.mask", x.mask);
  env.find("costs", x.costs);
  env.find("_targets", x.targets);
  env.find("_cdf", x.cdf);
  env.find("_initial_states", x.initial_states);
  env.find("_initial_cdf", x.initial_cdf);
  env.find_if_present("_hub_cdf", x.hub_cdf);
  env.find_if_present("_move_costs", x.move_costs);
  job.find_if_present("reference.gaps", x.gaps);
  job.find_if_present("reference.initial_value", x.initial_value);
  x.slots = env.length("_cdf", -1);
  x.hubs = env.length("_hub_cdf", -2);
  x.starts = env.length("_initial_cdf", -1);
}

inline void find_run(const Branch& call, Arguments& x) {
  x.counts.find(call);
  x.curves.find(call);
  call.find("step_keys", x.step_keys);
  call.find("reset_keys", x.reset_keys);
  call.find("act_keys", x.act_keys);
  call.find("plan_keys", x.plan_keys);
  call.find("progress.state.env_state", x.state);

  const Branch trajectory = call["progress.trajectory"];
  trajectory.find_if_present("state", x.trajectory.state);
  trajectory.find_if_present("action", x.trajectory.action);
  trajectory.find_if_present("cost", x.trajectory.cost);
  trajectory.find_if_present("next_state", x.trajectory.next_state);
  trajectory.find_if_present("at_goal", x.trajectory.at_goal);
  trajectory.find_if_present("upcoming", x.trajectory.upcoming);
  trajectory.find_if_present("valid", x.trajectory.valid);
  x.trajectory_steps = trajectory.length("state", 1);
}

// From a memory that has the fields `data`, `fit`, `novelty` and `finite`.
inline void find_regression(const Branch& memory, Arguments& x) {
  memory.find_sum("data.regression.gram", x.gram);
  memory.find_sum("data.regression.targets", x.cost_sums);
  memory.find_sum("data.arrivals", x.arrivals);
  memory.find("fit.estimate.root", x.root);
  memory.find("fit.estimate.whiten", x.whiten);
  memory.find("fit.estimate.weights", x.offset);
  memory.find("fit.gain", x.gain);
  memory.find("fit.widths", x.widths);
  memory.find_sum("novelty", x.novelty);
  memory.find("finite", x.finite);
}

}  // namespace jaxssp

// The run: all lanes plan at once, and then each seed steps until it wants a new plan.
// See `_rollout/_loop.py`.
//
// The header that JAXSSP_AGENT names defines `Agent`, a `Group` with these members:
//
//   Arrays        Its settings and the rest of its memory in the tile, with `find` to fill them.
//   Memory        What it keeps for each seed beside `Seed`.
//   OwnTables     Likewise beside `Tables`, for all lanes.
//   arrays, memories, own_tables    Those three, in this order.
//   copy_memory   Reads or writes one lane's.
//   bonus         Of a width, under the lane's present plan.
//   plan          Fits and fills the layers, and sets each seed's `depth` and `finite`.
//   layer         The one on whose weights a lane acts.
//   choose        The action to take, given the greedy one.
//   observe       Records a step, and sets the seed's `wants_plan`.
#pragma once

#include "call.h"
#include HEADER_OF(JAXSSP_AGENT)

namespace jaxssp {

constexpr int kStepsBetweenClocks = 1024;

// As `greedy_action`, for every state and lane.
PHASE void tabulate_actions(const Group& group) {
  Pack w[D];
  first_layers(group, w);
  for (int s = 0; s < S; s++) group.tables.first_actions[s] = greedy_choice(group, s, w).action;
}

PHASE void plan(const Agent& agent, Whole planning) {
  const Group& group = agent;
  agent.plan(planning);
  const Pack offset_size = max_norm([&](int i) -> Pack { return group.tables.offset[i]; });
  for (int lane = 0; lane < kLanes; lane++) {
    if (!at(planning, lane)) continue;
    Seed& seed = group.seeds[lane];
    seed.finite &= std::isfinite(at(offset_size, lane));
    seed.finite &= std::isfinite(seed.feature_norm);  // A minimum over actions can drop a NaN.
    for (Stored& weight : group.layers[seed.depth - 1]) {
      seed.finite &= std::isfinite(in_lane(weight, lane));
    }
    seed.status = seed.finite ? kRunning : kNotFinite;
    seed.novelty = {};
    seed.plans++;
    seed.wants_plan = false;
  }
}

// The first action of least Q_h in the seed's state.
INLINE int greedy_action(const Agent& agent, int lane) {
  const Group& group = agent;
  const Seed& seed = group.seeds[lane];
  const int layer = agent.layer(lane);
  if (kTabulatesActions && layer == seed.depth - 1) {
    return int(in_lane(group.tables.first_actions[seed.state], lane));
  }
  Layer& w = group.layers[layer];
  const Real* phi = group.x.features + (seed.problem * S + seed.state) * A * D;
  int action = 0;
  Real best = kInfinity;
  UNROLL_FEW for (int a = 0; a < A; a++) {
    Real q = -in_lane(group.regression.bonuses[seed.state * A + a], lane);
    UNROLL for (int i = 0; i < D; i++)
      q = std::fma(phi[a * D + i], in_lane(w[i], lane), q);
    action = q < best ? a : action;
    best = q < best ? q : best;
  }
  return action;
}

struct Outcome {
  int next_state;
  Real cost;
};

INLINE Outcome draw_outcome(const Arguments& x, Seed& seed, int action) {
  const int64_t pair = (seed.problem * S + seed.state) * A + action, row = pair * x.slots;
  const int slot = inverse_cdf(x.cdf + row, x.slots, seed.step_draws.draw(seed.steps));
  const int target = x.targets[row + slot];
  const Real cost = x.move_costs ? x.move_costs[row + slot] : x.costs[pair];
  if (!x.hub_cdf) return {target, cost};
  const Real draw = uniform(fold_in(fold_in(seed.step_draws.key, seed.steps), 1));
  const Real* cdf = x.hub_cdf + (seed.problem * x.hubs + target) * (S + 1);
  return {inverse_cdf(cdf, S + 1, draw), cost};
}

INLINE int draw_first_state(const Arguments& x, Seed& seed) {
  const int64_t row = seed.problem * x.starts;
  if (x.starts == 1) return x.initial_states[row];
  const Real draw = seed.reset_draws.draw(seed.episodes);
  return x.initial_states[row + inverse_cdf(x.initial_cdf + row, x.starts, draw)];
}

// Takes a step whose action and outcome are chosen.
INLINE void step(const Agent& agent, int lane, int action, Outcome outcome) {
  const Arguments& x = agent.x;
  const auto [next_state, cost] = outcome;
  Seed& seed = agent.seeds[lane];
  const int state = seed.state, pair = state * A + action;
  const int64_t own_pair = seed.problem * S * A + pair;
  const Real gap = x.gaps ? x.gaps[own_pair] : 0;
  if (!seed.accepts(x.mask[own_pair], cost, gap)) return;
  const bool at_goal = next_state == S;
  const int taken = seed.steps - seed.first_step;
  seed.count(x.curves, cost, gap, at_goal, x.gaps ? x.initial_value[seed.problem] : 0);
  seed.state = at_goal ? draw_first_state(x, seed) : next_state;

  agent.observe(lane, {pair, next_state, cost, x.features + own_pair * D});

  if (taken < x.trajectory_steps) {
    const auto& path = x.trajectory;
    const int64_t n = seed.index * x.trajectory_steps + taken;
    path.state[n] = state;
    path.action[n] = action;
    path.cost[n] = cost;
    path.next_state[n] = next_state;
    path.at_goal[n] = at_goal;
    path.upcoming[n] = seed.state;
    path.valid[n] = true;
  }
}

// One seed's step is a chain of loads that wait for each other. So each link is done for all the
// seeds in turn, which lets a CPU overlap them. The agent is a copy, which no store can alias.
PHASE void step_until_plans(const Agent agent) {
  int lanes[kLanes], actions[kLanes], count = kLanes;
  Outcome outcomes[kLanes];
  for (int lane = 0; lane < kLanes; lane++) lanes[lane] = lane;
  const auto each = [&](auto visit) {
    for (int n = 0; n < kLanes && n < count; n++) visit(n, kLanes > 1 ? lanes[n] : 0);
  };
  for (int steps = 0; steps < kStepsBetweenClocks && count; steps++) {
    int kept = 0;
    each([&](int, int lane) {
      lanes[kLanes > 1 ? kept : 0] = lane;
      kept += !agent.seeds[lane].wants_plan & agent.seeds[lane].is_running();
    });
    count = kept;
    each([&](int n, int lane) { actions[n] = agent.choose(lane, greedy_action(agent, lane)); });
    each([&](int n, int lane) {
      outcomes[n] = draw_outcome(agent.x, agent.seeds[lane], actions[n]);
    });
    each([&](int n, int lane) { step(agent, lane, actions[n], outcomes[n]); });
  }
}

// Advances the seeds from `first` on, until they end or `is_late()`. Where it pauses changes no
// bit.
template <class Clock>
INLINE void advance(const Agent& agent, int64_t first, Clock is_late) {
  const Arguments& x = agent.x;
  const auto lanes_where = [&](auto condition) {
    return each_lane<Whole>([&](int lane) { return condition(agent.seeds[lane]); }) != 0;
  };
  const auto running = [&](const Seed& seed) { return seed.is_running(); };
  const auto waiting = [&](const Seed& seed) { return seed.is_running() && seed.wants_plan; };

  for (int lane = 0; lane < kLanes; lane++) read_seed(x, first + lane, agent.seeds[lane]);
  if (!any(lanes_where(running))) return;
  for (int lane = 0; lane < kLanes; lane++) read_tables(agent, lane);
  do {
    if (const Whole planning = lanes_where(waiting); any(planning)) plan(agent, planning);
    if constexpr (kTabulatesActions) tabulate_actions(agent);
    step_until_plans(agent);
  } while (any(lanes_where(running)) && !is_late());
  for (int lane = 0; lane < kLanes; lane++) write_back(agent, lane);
}

}  // namespace jaxssp

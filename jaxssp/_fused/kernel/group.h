// A group of seeds at work, and how it is read from the tile's arrays and written back.
#pragma once

#include "arguments.h"
#include "draws.h"

namespace jaxssp {

// ‖x‖∞ of the vector x(0), ..., x(D − 1). It is NaN unless they are all finite.
template <class Function>
INLINE Pack max_norm(Function x) {
  Pack norm = {}, zero_if_finite = {};
  UNROLL for (int i = 0; i < D; i++) {
    const Pack entry = x(i);
    norm = greatest(norm, magnitude(entry));
    zero_if_finite += entry - entry;
  }
  return norm + zero_if_finite;
}

// A step, as an agent sees it. A pair is numbered s·A + a.
struct Step {
  int pair, next_state;
  Real cost;
  const Real* features;  // [D]
  INLINE bool at_goal() const { return next_state == S; }
};

// What a step reads and writes. Steps are taken a seed at a time.
struct alignas(64) Seed : Run {
  Sums<D * D> gram;   // Σ φφᵀ
  Sums<D> cost_sums;  // Σ φ c
  Sums<1> novelty;
  Stream step_draws, reset_draws;
  int64_t problem;  // Its place in the problem's arrays.
  int32_t state;
  int32_t depth;      // The layers of its plan.
  Real feature_norm;  // The largest ‖φ‖₁.
  bool finite, is_padding;
};

// What each pass of a plan reads: w(V) = offset + Σ gain[s] V(s), and Q = φᵀw − bonus.
struct Regression {
  Stored gain[S][D];
  Stored bonuses[S * A];  // Or −∞, for an action that its state lacks.
};

constexpr Real kNoAction = -1;

// Finding the greedy actions of all states at once beats finding a few, one seed at a time.
constexpr bool kTabulatesActions = kLanes > 1 && S <= 128;

// The other tables, which are too large for registers.
struct alignas(Stored) Tables {
  Stored arrivals[S][D], arrival_remainders[S][D];  // Σ φ over the steps that led to a state.
  Stored root[D][D], whiten[D][D];                  // Lᵀ and L⁻¹, where LLᵀ = Λ.
  Stored offset[D];
  Stored widths[S * A];      // ‖φ‖ in the norm of Λ⁻¹.
  Stored pinned_actions[S];  // One for each state, or kNoAction. See `pin`.
  Stored pinned[S][D];       // Its φ, or 0.
  Stored pinned_bonuses[S];
  Stored least_q[S];  // min_a Q in the last layer.
  Stored features[kOwnProblems ? S * A : 1][D];
  int rivals[S * A];
  Stored first_actions[kTabulatesActions ? S : 1];  // The greedy ones, on a plan's first layer.
};

using Layer = Stored[D];

struct Group {
  const Arguments& x;
  Regression& regression;
  Tables& tables;
  Layer* layers;  // From the last layer backwards. A seed's rows past its depth mean nothing.
  Seed* seeds;    // [kLanes]

  INLINE Pack feature(int pair, int i) const {
    if constexpr (kOwnProblems) return tables.features[pair][i];
    const auto* shared = static_cast<const Real*>(__builtin_assume_aligned(x.features, 16));
    return all(shared[size_t(pair) * D + i]);
  }

  INLINE Whole is_available(int pair) const {
    if constexpr (!kOwnProblems) return Whole{} + x.mask[pair];
    return each_lane<Whole>([&](int lane) { return x.mask[seeds[lane].problem * S * A + pair]; });
  }

  INLINE Pack setting(const Real* array) const {
    return each_lane([&](int lane) { return array[seeds[lane].index]; });
  }

  template <class Function>
  INLINE Pack of_seeds(Function of) const {
    return each_lane([&](int lane) { return of(seeds[lane]); });
  }
};

template <Direction kDirection>
INLINE void copy_seed(const Arguments& x, Seed& seed) {
  const int64_t n = seed.index;
  copy<kDirection>(seed.state, x.state[n]);
  seed.copy_run<kDirection>(x.counts);
  copy<kDirection>(seed.finite, x.finite[n]);
  if (x.depth) copy<kDirection>(seed.depth, x.depth[n]);
  copy_sums<kDirection>(seed.gram, x.gram, n);
  copy_sums<kDirection>(seed.cost_sums, x.cost_sums, n);
  copy_sums<kDirection>(seed.novelty, x.novelty, n);
}

template <Direction kDirection>
INLINE void copy_tables(const Group& group, int lane) {
  const Arguments& x = group.x;
  Tables& tables = group.tables;
  const int64_t n = group.seeds[lane].index;
  const auto one = [lane](Stored& own, Real& entry) {
    copy<kDirection>(in_lane(own, lane), entry);
  };
  for (int s = 0; s < S; s++) {
    for (int i = 0; i < D; i++) {
      one(tables.arrivals[s][i], x.arrivals.value[(n * S + s) * D + i]);
      one(tables.arrival_remainders[s][i], x.arrivals.remainder[(n * S + s) * D + i]);
      one(group.regression.gain[s][i], x.gain[(n * D + i) * S + s]);
    }
    for (int a = 0; a < A; a++) one(tables.widths[s * A + a], x.widths[(n * A + a) * S + s]);
  }
  for (int i = 0; i < D; i++) {
    one(tables.offset[i], x.offset[n * D + i]);
    for (int j = 0; j < D; j++) {
      one(tables.root[i][j], x.root[(n * D + i) * D + j]);
      one(tables.whiten[i][j], x.whiten[(n * D + i) * D + j]);
    }
  }
  for (int row = 0; row < group.seeds[lane].depth; row++) {
    for (int i = 0; i < D; i++) one(group.layers[row][i], x.table[(n * x.layers + row) * D + i]);
  }
}

// A lane past the tile's end holds a copy of its last seed, which never runs.
PHASE void read_seed(const Arguments& x, int64_t index, Seed& seed) {
  seed.is_padding = index >= x.curves.seeds;
  seed.index = seed.is_padding ? x.curves.seeds - 1 : index;
  seed.problem = kOwnProblems ? seed.index : 0;
  seed.depth = 1;
  seed.step_draws.open(x.step_keys + 2 * seed.index);
  seed.reset_draws.open(x.reset_keys + 2 * seed.index);
  copy_seed<kRead>(x, seed);
  if (seed.is_padding) seed.num_points = 0;
}

template <class Agent>
PHASE void read_tables(const Agent& agent, int lane) {
  const Group& group = agent;
  agent.template copy_memory<kRead>(lane);
  copy_tables<kRead>(group, lane);
  Seed& seed = group.seeds[lane];
  for (Stored& action : group.tables.pinned_actions) in_lane(action, lane) = kInfinity;  // Unset.
  seed.feature_norm = 0;
  for (int pair = 0; pair < S * A; pair++) {
    const int64_t own_pair = seed.problem * S * A + pair;
    const Real bonus = agent.bonus(lane, in_lane(group.tables.widths[pair], lane));
    in_lane(group.regression.bonuses[pair], lane) = group.x.mask[own_pair] ? bonus : -kInfinity;
    Real norm = 0;
    for (int i = 0; i < D; i++) {
      const Real feature = group.x.features[own_pair * D + i];
      if (kOwnProblems) in_lane(group.tables.features[pair][i], lane) = feature;
      norm += std::abs(feature);
    }
    if (norm > seed.feature_norm || std::isnan(norm)) seed.feature_norm = norm;
  }
}

template <class Agent>
PHASE void write_back(const Agent& agent, int lane) {
  const Group& group = agent;
  const Arguments& x = group.x;
  Seed& seed = group.seeds[lane];
  if (seed.is_padding) return;
  Real* table = x.table + seed.index * x.layers * D;
  const int64_t stored_depth = x.depth ? x.depth[seed.index] : 1;
  for (int64_t i = int64_t{seed.depth} * D; i < stored_depth * D; i++) table[i] = 0;
  copy_seed<kWrite>(x, seed);
  copy_tables<kWrite>(group, lane);
  agent.template copy_memory<kWrite>(lane);
}

}  // namespace jaxssp

// lsvi-adaptive by least squares, on features that are not one-hot. See `agents/_least_squares/`.
#pragma once

#include "fixed_point.h"
#include "plans.h"

namespace jaxssp {

struct Agent : Group {
  static constexpr int kTrustedSteps = 12, kBackups = 40, kLatePlanEvery = 16;

  struct Arrays : Plans::Arrays {
    bool is_thompson, is_newton;
    SumArrays by_next_state;

    void find(const Branch& settings, const Branch& memory, Arguments& x) {
      is_thompson = settings.has_option("exploration=thompson");
      is_newton = settings.has_option("planner=newton");
      Plans::Arrays::find(settings, memory);
      find_regression(memory, x);
      memory.find("parameters", x.table);
      x.layers = 1;
      memory.find_sum("by_next_state", by_next_state);
    }
  };

  using Memory = Plans;

  struct alignas(Stored) OwnTables {
    // The number of steps that led to a state, and Σ c over them.
    Stored paid[S][2], paid_remainders[S][2];
  };

  const Arrays& arrays;
  Memory* memories;
  OwnTables& own_tables;

  template <Direction kDirection>
  INLINE void copy_memory(int lane) const {
    const int64_t n = seeds[lane].index;
    memories[lane].copy_plans<kDirection>(arrays, n);
    for (int s = 0; s < S; s++) {
      for (int i = 0; i < 2; i++) {
        const int64_t entry = (n * S + s) * 2 + i;
        copy<kDirection>(in_lane(own_tables.paid[s][i], lane), arrays.by_next_state.value[entry]);
        copy<kDirection>(in_lane(own_tables.paid_remainders[s][i], lane),
                         arrays.by_next_state.remainder[entry]);
      }
    }
  }

  INLINE Real bonus(int lane, Real width) const { return memories[lane].bonus(width); }

  template <class Function>
  INLINE Pack of_memories(Function of) const {
    return each_lane([&](int lane) { return Real(of(memories[lane])); });
  }

  // Adds a draw of N(0, scale² Λ⁻¹) to the offset, and keeps it in `noise`.
  INLINE void perturb(Whole planning, Pack scale, Pack (&noise)[D]) const {
    for (int i = 0; i < D; i++) {
      const Pack draw = of_seeds([&](const Seed& seed) {
        const uint32_t* words = x.plan_keys + 2 * seed.index;
        return normal(fold_in({words[0], words[1]}, seed.plans), D, i);
      });
      UNROLL for (int j = 0; j < D; j++) {
        if (j <= i) noise[j] = multiply_add(scale * draw, tables.whiten[i][j], noise[j]);
      }
    }
    UNROLL for (int j = 0; j < D; j++) {
      store_if(planning, tables.offset[j], Pack(tables.offset[j]) + noise[j]);
    }
  }

  // Σ (y − φᵀŵ)², where ŵ is the ridge fit to the plan's targets y. It also finds their highest V.
  INLINE Pack squared_residuals(Pack ceiling, Pack regularizer, const Pack (&noise)[D],
                                Pack& highest) const {
    Pack w[D], fitted[D];
    Pack squares = of_memories([](const Plans& own) { return own.paid.overall.value[1]; });
    UNROLL for (int i = 0; i < D; i++)
      w[i] = layers[0][i];
    const auto value = [&](int s) {
      const Pack v = clip(least_q(*this, s, w), ceiling);
      const Pack visits = own_tables.paid[s][0];
      squares += v * (2 * Pack(own_tables.paid[s][1]) + visits * v);
      highest = visits > 0 ? greatest(highest, v) : highest;
      return v;
    };
    weights_for(*this, value, fitted);
    UNROLL for (int i = 0; i < D; i++) {
      fitted[i] -= noise[i];
      squares -= regularizer * fitted[i] * fitted[i];
    }
    return greatest(Pack{}, squares - squared_distance(*this, [&](int i) { return fitted[i]; }));
  }

  INLINE void plan(Whole planning) const {
    auto [regularizer, bound, sigma, spread, bonus] =
        PlanSizes<Pack>([&](auto of) { return of_memories(of); }, D);
    if (arrays.is_thompson) bonus.linear = Pack{};
    const Pack last_bound = of_memories([](const Plans& own) { return own.value_bound; });

    Pack noise[D] = {};
    fit(*this, planning, regularizer, bonus);
    if (arrays.is_thompson) perturb(planning, 2 * spread, noise);
    UNROLL for (int i = 0; i < D; i++)
      store_if(planning && last_bound <= 0, layers[0][i], Pack{});
    const Pack tolerance = Plans::kTolerance * sigma;
    const Whole unsettled =
        arrays.is_newton
            ? newton<Norm::kOfRegression, kTrustedSteps>(*this, planning, 2 * bound, tolerance)
            : value_iteration<kBackups>(*this, planning, 2 * bound, tolerance);
    Pack highest = {};
    const Pack squares = squared_residuals(2 * bound, regularizer, noise, highest);

    for (int lane = 0; lane < kLanes; lane++) {
      if (!at(planning, lane)) continue;
      Memory& memory = memories[lane];
      memory.bonus = {at(bonus.linear, lane), at(bonus.quadratic, lane), at(bonus.surcharge, lane)};
      memory.estimate(at(highest, lane), at(squares, lane), at(bonus.surcharge, lane));
      memory.unsettled += at(unsettled, lane) != 0;
      seeds[lane].finite = std::isfinite(at(squares, lane) + at(spread, lane));
    }
  }

  INLINE int layer(int) const { return 0; }

  // Without Newton steps, an overdue episode has random actions.
  INLINE int choose(int lane, int greedy) const {
    if (arrays.is_newton) return greedy;
    const Seed& seed = seeds[lane];
    const uint32_t* words = x.act_keys + 2 * seed.index;
    const bool* mask = x.mask + (seed.problem * S + seed.state) * A;
    return memories[lane].paid.escaping(greedy, D, mask, {words[0], words[1]}, seed.steps);
  }

  INLINE void observe(int lane, const Step& step) const {
    Seed& seed = seeds[lane];
    Memory& memory = memories[lane];
    const Real cost = step.cost;
    add_to_regression(*this, lane, step);
    add_to_novelty(*this, lane, step);
    memory.paid.add(cost, step.at_goal());
    seed.wants_plan = seed.novelty.value[0] > memory.replan_after;
    if (!arrays.is_newton && memory.paid.episode_steps % kLatePlanEvery == 0) {
      seed.wants_plan |= memory.paid.overdue(D) > 0;
    }
    if (step.at_goal()) return;
    const Real terms[2] = {1, cost};
    UNROLL for (int i = 0; i < 2; i++) {
      Real& remainder = in_lane(own_tables.paid_remainders[step.next_state][i], lane);
      add_owed(terms[i] + remainder, in_lane(own_tables.paid[step.next_state][i], lane), remainder);
    }
  }
};

}  // namespace jaxssp

// LSVI-UCB under the reduction. See `agents/_reduction.py` and `agents/_lsvi_ucb.py`.
#pragma once

#include "fixed_point.h"
#include "recursion.h"

namespace jaxssp {

struct Agent : Group {
  struct Arrays {
    bool is_theory, is_doubling, seeks_fixed_point;
    const Real *b_star, *bonus_scale, *regularizer, *clip_factor, *theory_constant, *delta;
    const Real* terminal_cost;
    const int32_t* horizon;
    int32_t *layer, *intervals, *missed, *fallbacks;
    Real* beta;

    void find(const Branch& settings, const Branch& clock, Arguments& x) {
      is_theory = settings.has_option("confidence=theory");
      is_doubling = settings.has_option("replan=doubling");
      seeks_fixed_point = settings.has_option("planner=fixed-point");
      settings.find("horizon", horizon);
      settings.find("terminal_cost", terminal_cost);
      settings.find("learner.b_star", b_star);
      settings.find("learner.bonus_scale", bonus_scale);
      settings.find("learner.regularizer", regularizer);
      settings.find("learner.clip_factor", clip_factor);
      settings.find("learner.theory_constant", theory_constant);
      settings.find("learner.delta", delta);

      clock.find("layer", layer);
      clock.find("intervals", intervals);
      clock.find("missed", missed);
      const Branch memory = clock["learner"];
      find_regression(memory, x);
      memory.find("bonus", beta);
      memory.find("layers.table", x.table);
      memory.find("layers.depth", x.depth);
      x.layers = memory.length("layers.table", 1);
      memory.find("fallbacks", fallbacks, seeks_fixed_point);
    }
  };

  struct Memory {
    int32_t layer, intervals, missed, fallbacks;
    Real beta;
  };

  struct alignas(Stored) OwnTables {};

  const Arrays& arrays;
  Memory* memories;
  OwnTables& own_tables;

  template <Direction kDirection>
  INLINE void copy_memory(int lane) const {
    Memory& memory = memories[lane];
    const int64_t n = seeds[lane].index;
    copy<kDirection>(memory.layer, arrays.layer[n]);
    copy<kDirection>(memory.intervals, arrays.intervals[n]);
    copy<kDirection>(memory.missed, arrays.missed[n]);
    copy<kDirection>(memory.beta, arrays.beta[n]);
    if (arrays.seeks_fixed_point) copy<kDirection>(memory.fallbacks, arrays.fallbacks[n]);
  }

  INLINE Real bonus(int lane, Real width) const { return memories[lane].beta * width; }

  // β in the seed's next interval.
  INLINE Real next_beta(int lane) const {
    const int64_t n = seeds[lane].index;
    if (!arrays.is_theory) return arrays.bonus_scale[n] * arrays.b_star[n];
    const Real ceiling = arrays.clip_factor[n] * arrays.b_star[n];
    const Real interval = Real(memories[lane].intervals) + 1;
    const Real events = 16 * ceiling * interval * arrays.horizon[n] * D / arrays.delta[n];
    const Real logarithm = events < Real(kE) ? 1 : std::log(events);
    return arrays.bonus_scale[n] * arrays.theory_constant[n] * D * ceiling * std::sqrt(logarithm);
  }

  INLINE void plan(Whole planning) const {
    const Pack ceiling = setting(arrays.clip_factor) * setting(arrays.b_star);
    const Pack beta = each_lane([&](int lane) { return next_beta(lane); });
    fit(*this, planning, setting(arrays.regularizer), [=](Pack width) { return beta * width; });
    Whole recursing = planning;
    if (arrays.seeks_fixed_point) {
      recursing = newton<Norm::kLargestEntry, 0>(*this, planning, ceiling, Pack{});
    }
    Whole depth = {};
    if (any(recursing)) {
      depth = backward(*this, recursing, arrays.horizon, arrays.terminal_cost, ceiling);
    }
    for (int lane = 0; lane < kLanes; lane++) {
      if (!at(planning, lane)) continue;
      Memory& memory = memories[lane];
      memory.beta = at(beta, lane);
      memory.layer = 0;
      if (arrays.seeks_fixed_point) memory.fallbacks += at(recursing, lane) != 0;
      seeds[lane].depth = at(recursing, lane) ? at(depth, lane) : 1;
      seeds[lane].finite = std::isfinite(memory.beta);
    }
  }

  INLINE int layer(int lane) const {
    const Seed& seed = seeds[lane];
    const int steps_left = arrays.horizon[seed.index] - memories[lane].layer;
    return (steps_left < seed.depth ? steps_left : seed.depth) - 1;
  }

  INLINE int choose(int, int greedy) const { return greedy; }

  INLINE void observe(int lane, const Step& step) const {
    Seed& seed = seeds[lane];
    Memory& memory = memories[lane];
    add_to_regression(*this, lane, step);
    if (arrays.is_doubling) add_to_novelty(*this, lane, step);
    memory.layer++;
    if (memory.layer < arrays.horizon[seed.index] && !step.at_goal()) return;
    memory.layer = 0;
    memory.intervals++;
    memory.missed += !step.at_goal();
    seed.wants_plan = !arrays.is_doubling || seed.novelty.value[0] > 1;
  }
};

}  // namespace jaxssp

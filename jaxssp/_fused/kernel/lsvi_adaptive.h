// lsvi-adaptive by least squares, on features that are not one-hot. See `agents/_least_squares/`.
#pragma once

#include "fixed_point.h"
#include "payments.h"

namespace jaxssp {

struct Agent : Group {
  static constexpr Real kTolerance = 0.25, kVarianceShare = 0.3, kBoundInertia = 0.9,
                        kFreeShare = 1e-3;
  static constexpr Real kRidgeGrowth = 10, kSquaresFactor = 5, kLumpinessFactor = 32;
  static constexpr int kTrustedSteps = 12, kBackups = 40, kLatePlanEvery = 16;

  template <class Number>
  struct Bonus {
    Number linear, quadratic, surcharge;
    INLINE Number operator()(Number width) const {
      return (linear + quadratic * width) * width - surcharge;
    }
  };

  struct Arrays {
    bool is_thompson, is_newton;
    const Real *bonus_scale, *regularizer, *noise_factor, *range_factor, *replan_after;
    SumArrays by_next_state;
    Payments::Arrays paid;
    Real *squared_norm, *value_bound, *mean_square;
    Real *linear, *quadratic, *surcharge;
    int32_t* unsettled;

    void find(const Branch& settings, const Branch& memory, Arguments& x) {
      is_thompson = settings.has_option("exploration=thompson");
      is_newton = settings.has_option("planner=newton");
      settings.find("bonus_scale", bonus_scale);
      settings.find("regularizer", regularizer);
      settings.find("noise_factor", noise_factor);
      settings.find("range_factor", range_factor);
      settings.find("replan_after", replan_after);

      find_regression(memory, x);
      memory.find("parameters", x.table);
      x.layers = 1;
      memory.find_sum("by_next_state", by_next_state);
      paid.find(memory["payments"]);
      memory.find("squared_norm", squared_norm);
      memory.find("bonus.linear", linear);
      memory.find("bonus.quadratic", quadratic);
      memory.find("bonus.surcharge", surcharge);
      memory.find("estimates.value_bound", value_bound);
      memory.find("estimates.mean_square", mean_square);
      memory.find("unsettled", unsettled);
    }
  };

  struct Memory {
    Bonus<Real> bonus;
    Payments paid;
    Real squared_norm, value_bound, mean_square;
    int32_t unsettled;
  };

  struct alignas(Stored) OwnTables {
    // The number of steps that led to a state, and Σ c over them.
    Stored paid[S][2], paid_remainders[S][2];
  };

  const Arrays& arrays;
  Memory* memories;
  OwnTables& own_tables;

  template <Direction kDirection>
  INLINE void copy_memory(int lane) const {
    Memory& memory = memories[lane];
    const int64_t n = seeds[lane].index;
    copy<kDirection>(memory.bonus.linear, arrays.linear[n]);
    copy<kDirection>(memory.bonus.quadratic, arrays.quadratic[n]);
    copy<kDirection>(memory.bonus.surcharge, arrays.surcharge[n]);
    copy<kDirection>(memory.squared_norm, arrays.squared_norm[n]);
    copy<kDirection>(memory.value_bound, arrays.value_bound[n]);
    copy<kDirection>(memory.mean_square, arrays.mean_square[n]);
    copy<kDirection>(memory.unsettled, arrays.unsettled[n]);
    memory.paid.copy_payments<kDirection>(arrays.paid, n);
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

  template <class Number>
  INLINE Pack of_memories(Number Memory::* field) const {
    return each_lane([&](int lane) { return Real(memories[lane].*field); });
  }

  template <class Function>
  INLINE Pack of_payments(Function of) const {
    return each_lane([&](int lane) { return Real(of(memories[lane].paid)); });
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
    Pack squares = of_payments([](const Payments& own) { return own.overall.value[1]; });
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
    const Pack squared_norm = of_memories(&Memory::squared_norm);
    const Pack episodes = of_payments([](const Payments& own) { return own.episodes; });
    const Pack maturity = least(episodes / (D * D), all(1));
    const Pack growth = 1 + (kRidgeGrowth - 1) * maturity * maturity;
    const Pack regularizer = setting(arrays.regularizer) * growth * or_one(squared_norm);
    const Pack paid = of_payments([](const Payments& own) { return own.total(); });
    const Pack per_episode = paid / (episodes + 1);
    const Pack unit = or_one(least(of_payments([](const Payments& own) { return own.largest_cost; }), per_episode));
    const Pack time = of_payments([](const Payments& own) { return own.time(); });
    const Pack last_bound = of_memories(&Memory::value_bound);
    const Pack bound = greatest(unit, last_bound);
    const Pack paid_squares = of_payments([](const Payments& own) { return own.overall.value[1]; });
    const Pack total = or_one(paid);
    const Pack lumpiness = least((episodes + 1) * (paid_squares / total) / total, all(1));
    const Pack age = episodes * (1 + kLumpinessFactor * lumpiness);
    const Pack so_far = of_payments([](const Payments& own) { return own.episode_steps; });
    const Pack phase = least(root(age + so_far / D) / D, all(1));
    const Pack episode_cost = greatest(last_bound, per_episode);
    const Pack most = kSquaresFactor * root(episodes) / D * paid_squares;
    const Pack floor =
        kVarianceShare * phase * least(episode_cost * episode_cost * episodes, most) / time;
    const Pack variance = greatest(of_memories(&Memory::mean_square), floor);
    const Pack sigma = root(variance + bound * bound / time);
    const Pack scale = setting(arrays.bonus_scale) * phase;
    const Pack spread = scale * setting(arrays.noise_factor) * sigma;
    const Pack logarithm =
        each_lane([&](int lane) { return std::log(Real(kE - 1) + at(time, lane)); });
    const Pack linear = spread * root(logarithm);
    const Pack least_cost = of_payments([](const Payments& own) { return own.least_cost; });
    const Pack for_free_loops = least_cost <= kFreeShare * unit ? 2 * linear / root(time) : Pack{};
    const Bonus<Pack> bonus = {arrays.is_thompson ? Pack{} : linear,
                               scale * setting(arrays.range_factor) * bound,
                               greatest(Pack{}, unit / root(time) - least_cost) + for_free_loops};

    Pack noise[D] = {};
    fit(*this, planning, regularizer, bonus);
    if (arrays.is_thompson) perturb(planning, 2 * spread, noise);
    UNROLL for (int i = 0; i < D; i++)
      store_if(planning && last_bound <= 0, layers[0][i], Pack{});
    const Pack tolerance = kTolerance * sigma;
    const Whole unsettled =
        arrays.is_newton
            ? newton<Norm::kOfRegression, kTrustedSteps>(*this, planning, 2 * bound, tolerance)
            : value_iteration<kBackups>(*this, planning, 2 * bound, tolerance);
    Pack highest = {};
    const Pack squares = squared_residuals(2 * bound, regularizer, noise, highest);
    highest += kBoundInertia * greatest(Pack{}, last_bound - highest);
    const Pack known = least(highest, paid + time * bonus.surcharge);

    for (int lane = 0; lane < kLanes; lane++) {
      if (!at(planning, lane)) continue;
      Memory& memory = memories[lane];
      memory.bonus = {at(bonus.linear, lane), at(bonus.quadratic, lane), at(bonus.surcharge, lane)};
      if (at(paid, lane) > 0) {
        memory.value_bound = at(known, lane);
        memory.mean_square = at(squares, lane) / at(time, lane);
      }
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
    seed.wants_plan = seed.novelty.value[0] > arrays.replan_after[seed.index];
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

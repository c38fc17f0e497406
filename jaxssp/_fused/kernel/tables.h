// lsvi-adaptive by least squares, on one-hot features. See `agents/_least_squares/_tables.py`.
#pragma once

#include "outlook.h"
#include "plans.h"
#include "team.h"

namespace jaxssp {

// A pair is numbered a·S + s.
struct Agent {
  using Team = Warp;

  static constexpr Real kUnseenCostShare = 0.1, kNoRidge = 1e-9, kSettled = 32 * kEpsilon;
  static constexpr int kBackups = 1024, kPairsAStep = 16;

  struct Sight {
    const int32_t* state;

    void find(const Branch& sight) { sight.find("state", state); }
  };

  struct Arrays {
    SumArrays visits, costs, squared_costs, arrivals, by_next_state;
    Real *fitted_costs, *chances, *widths, *values;
    int32_t *slots, *successors;  // Of the sums and of the fit. Null if slot k is state k.
    const bool* mask;             // [S, A]
    int states, size;             // S, and the slots of a pair.

    void find(const Branch& call) {
      const Branch memory = call["progress.state.agent_state"];
      memory.find_sum("data.visits", visits);
      memory.find_sum("data.costs", costs);
      memory.find_sum("data.arrivals", arrivals);
      memory.find_if_present("data.slots.successors", slots);
      memory.find_sum("squared_costs", squared_costs);
      memory.find_sum("by_next_state", by_next_state);
      memory.find("fit.costs", fitted_costs);
      memory.find("fit.moves.probabilities", chances);
      memory.find("fit.moves.successors", successors, slots);
      memory.find("fit.widths", widths);
      memory.find("parameters", values);
      call.find("table.mask", mask);
      states = memory.length("parameters", 1);
      size = memory.length("fit.moves.probabilities", 1);
    }
  };

  struct Scalars {
    Plans::Arrays plans;
    SumArrays novelty;
    Real *scale, *logarithm, *gap_share, *quadratic, *most_swing, *regularizer;
    bool *finite, *overflowed;

    void find(const Branch& settings, const Branch& memory) {
      plans.find(settings, memory);
      memory.find_sum("novelty", novelty);
      memory.find("hopes.outlook.scale", scale);
      memory.find("hopes.outlook.logarithm", logarithm);
      memory.find("hopes.outlook.gap_share", gap_share);
      memory.find("hopes.quadratic", quadratic);
      memory.find("hopes.most_swing", most_swing);
      memory.find("hopes.regularizer", regularizer);
      memory.find("finite", finite);
      memory.find("data.slots.overflowed", overflowed);
    }
  };

  struct Hopes {
    Outlook outlook;
    Real quadratic, most_swing, regularizer;
  };

  struct Memory : Plans {
    Hopes hopes;
    Sums<1> novelty;
    int32_t state;  // Where it last acted.
    bool finite, overflowed;
  };

  struct Scratch {};

  // For a plan: a number for each pair, and one for each state.
  static size_t own_bytes(int states) { return size_t(states) * (A + 1) * sizeof(Real); }

  const Arrays& x;
  int64_t seed;
  Memory& memory;
  char* own;
  Scratch& scratch;

  INLINE int pairs() const { return x.states * A; }
  INLINE int64_t place(int pair) const { return seed * pairs() + pair; }
  INLINE int64_t place(int slot, int pair) const { return (seed * x.size + slot) * pairs() + pair; }
  INLINE Real* values() const { return x.values + seed * x.states; }
  INLINE Real* onward() const { return reinterpret_cast<Real*>(own); }
  INLINE Real* image() const { return onward() + pairs(); }

  template <class Term>
  static INLINE double total(int count, Term term) {
    return Team::fold<double>(count, term, [](double a, double b) { return a + b; });
  }

  template <class Term>
  static INLINE Real largest(int count, Term term) {
    return Team::fold<Real>(count, term, [](Real a, Real b) { return greatest(a, b); });
  }

  // The state of a slot. One that is out of range counts as the last, as in JAX.
  INLINE int state_in(const int32_t* states, int slot, int pair) const {
    return states ? least<uint32_t>(states[place(slot, pair)], x.states - 1) : slot;
  }

  template <Direction kDirection>
  INLINE void exchange(const Scalars& all) const {
    Hopes& hopes = memory.hopes;
    memory.copy_plans<kDirection>(all.plans, seed);
    copy_sums<kDirection>(memory.novelty, all.novelty, seed);
    copy<kDirection>(hopes.outlook.scale, all.scale[seed]);
    copy<kDirection>(hopes.outlook.logarithm, all.logarithm[seed]);
    copy<kDirection>(hopes.outlook.gap_share, all.gap_share[seed]);
    copy<kDirection>(hopes.quadratic, all.quadratic[seed]);
    copy<kDirection>(hopes.most_swing, all.most_swing[seed]);
    copy<kDirection>(hopes.regularizer, all.regularizer[seed]);
    copy<kDirection>(memory.finite, all.finite[seed]);
    copy<kDirection>(memory.overflowed, all.overflowed[seed]);
  }

  // See `Hopes.fit`. It leaves the width.
  INLINE void fit(int pair) const {
    const Hopes& hopes = memory.hopes;
    const Real tries = x.visits.value[place(pair)], paid = x.costs.value[place(pair)];
    const Real share = 1 / (tries + kNoRidge), shrunk = 1 / (tries + hopes.regularizer);
    const auto each_slot = [&](auto visit) {
      for (int k = 0; k < x.size; k++) {
        visit(x.arrivals.value[place(k, pair)] * share, values()[state_in(x.slots, k, pair)]);
      }
    };
    Real onward = 0, to_goal = 1, variance = 0;
    each_slot([&](Real chance, Real value) { onward += chance * value, to_goal -= chance; });
    each_slot(
        [&](Real chance, Real value) { variance += chance * (value - onward) * (value - onward); });
    const Real cost = paid * share, novelty = 1 / (1 + tries),
               swing = least(cost, hopes.most_swing);
    variance += greatest(to_goal, Real(0)) * onward * onward;
    variance += greatest(x.squared_costs.value[place(pair)] / or_one(tries) - cost * cost, Real(0));
    variance += kUnseenCostShare * hopes.outlook.logarithm * novelty * swing * swing;
    const Real bonus = hopes.outlook.bonus(novelty, cost, onward, variance);
    x.fitted_costs[place(pair)] = (paid - hopes.quadratic) * shrunk - bonus;
    for (int k = 0; k < x.size; k++) {
      x.chances[place(k, pair)] = x.arrivals.value[place(k, pair)] * shrunk;
      if (x.slots) x.successors[place(k, pair)] = x.slots[place(k, pair)];
    }
  }

  // Sets `onward` to the mean of `next` [S] after each pair.
  INLINE void average(const Real* next) const {
    Real* const means = onward();
    Team::each(pairs(), [&](int pair) { means[pair] = 0; });
    for (int k = 0; k < x.size; k++) {
      const Real* chances = x.chances + place(k, 0);
      if (x.successors) {
        Team::each(pairs(), [&](int pair) {
          means[pair] += chances[pair] * next[state_in(x.successors, k, pair)];
        });
      } else {
        Team::each(pairs(),
                   [&, value = next[k]](int pair) { means[pair] += chances[pair] * value; });
      }
    }
  }

  // Sets `image` to the backup of the values.
  INLINE void back_up(Real ceiling) const {
    average(values());
    const Real* costs = x.fitted_costs + place(0);
    Team::each(x.states, [&](int s) {
      Real lowest = kInfinity;
      UNROLL for (int a = 0; a < A; a++) {
        const Real q = costs[a * x.states + s] + onward()[a * x.states + s];
        lowest = least(x.mask[place(s * A + a)] ? q : kInfinity, lowest);
      }
      image()[s] = least(greatest(lowest + memory.bonus.surcharge, Real(0)), ceiling);
    });
  }

  // Returns whether the values settled.
  INLINE bool iterate(Real ceiling, Real tolerance) const {
    for (int backups = 0; backups < kBackups; backups++) {
      back_up(ceiling);
      const Real size = largest(x.states, [&](int s) { return image()[s]; });
      const Real change =
          largest(x.states, [&](int s) { return std::abs(image()[s] - values()[s]); });
      Team::each(x.states, [&](int s) { values()[s] = image()[s]; });
      if (change <= greatest(kSettled * size, tolerance)) return true;
    }
    return false;
  }

  // Σ (y − φᵀŵ)² over the history, for the targets under the values in `image`.
  INLINE Real squared_residuals() const {
    const Real* seen = x.by_next_state.value + seed * x.states * 2;
    const Real regularizer = memory.hopes.regularizer;
    average(image());
    const double squares = memory.paid.overall.value[1] + total(x.states, [&](int s) {
                             return image()[s] * (2 * seen[2 * s + 1] + seen[2 * s] * image()[s]);
                           });
    const double explained = total(pairs(), [&](int pair) {
      const Real diagonal = x.visits.value[place(pair)] + regularizer;
      const Real weight = x.costs.value[place(pair)] / diagonal + onward()[pair];
      return weight * weight * (diagonal + regularizer);
    });
    return greatest(0.0, squares - explained);
  }

  INLINE void plan(const Sight&) const {
    const Payments& paid = memory.paid;
    const Real* tries = x.visits.value + place(0);
    const PlanSizes<Real> sizes([&](auto of) { return Real(of(memory)); }, pairs());
    const Real information =
        total(pairs(), [&](int pair) { return tries[pair] ? std::log1p(tries[pair]) : 0; });
    const Real scale = memory.bonus_scale * memory.noise_factor;
    memory.hopes = {Outlook::hopeful(paid, information, scale), sizes.bonus.quadratic,
                    2 * paid.typical_episode(), sizes.regularizer};
    memory.bonus = {0, 0, paid.surcharge()};
    Team::each(pairs(), [&](int pair) {
      fit(pair);
      x.widths[place(pair)] = 1 / root(tries[pair] + sizes.regularizer);
    });
    const Real zero_if_finite =
        total(pairs(), [&](int pair) { return 0 * x.fitted_costs[place(pair)]; });

    if (!(memory.value_bound > 0)) Team::each(x.states, [&](int s) { values()[s] = 0; });
    const Real step_cost = greatest(paid.least_cost, paid.least_step());
    memory.unsettled +=
        !iterate(2 * sizes.bound, least(Plans::kTolerance * sizes.sigma, step_cost / 2));
    back_up(2 * sizes.bound);
    const Real* seen = x.by_next_state.value + seed * x.states * 2;
    const Real highest = largest(x.states, [&](int s) { return seen[2 * s] > 0 ? image()[s] : 0; });
    const Real squares = squared_residuals();
    memory.estimate(highest, squares, sizes.bonus.surcharge);
    memory.novelty = {};
    memory.finite = std::isfinite(squares + sizes.spread + zero_if_finite);
  }

  struct Choice {
    int action;
    Real q;
  };

  INLINE Choice greedy(int state) const {
    Choice best = {A, kInfinity};
    for (int a = 0; a < A; a++) {
      if (!x.mask[place(state * A + a)]) continue;
      const int pair = a * x.states + state;
      Real mean = 0;
      for (int k = 0; k < x.size; k++) {
        mean += x.chances[place(k, pair)] * values()[state_in(x.successors, k, pair)];
      }
      const Real q = x.fitted_costs[place(pair)] + mean + memory.bonus.surcharge;
      if (q < best.q || best.action == A) best = {a, q};
    }
    return best;
  }

  INLINE int act(const Sight& here, Key, int) const {
    memory.state = least<uint32_t>(here.state[seed], x.states - 1);
    return greedy(memory.state).action;
  }

  // See `Slots.taking`. It is past the last if none is free.
  INLINE int slot_for(int pair, int next_state) const {
    if (!x.slots) return next_state;
    int k = 0;
    while (k < x.size && x.slots[place(k, pair)] != next_state && x.arrivals.value[place(k, pair)])
      k++;
    return k;
  }

  INLINE bool observe(int action, Real cost, bool at_goal, const Sight& upcoming) const {
    const int pair = action * x.states + memory.state;
    const int next = least<uint32_t>(upcoming.state[seed], x.states - 1);
    const int slot = at_goal ? x.size : slot_for(pair, next);
    const Real width = x.widths[place(pair)];
    memory.novelty.add(
        0, least(width * width, memory.replan_after / (pairs() / kPairsAStep + Real(0.5))));
    memory.paid.add(cost, at_goal);
    memory.overflowed |= !at_goal && slot == x.size;
    Team::alone([&] {
      x.visits.add(place(pair), 1);
      x.costs.add(place(pair), cost);
      x.squared_costs.add(place(pair), cost * cost);
      if (slot < x.size) x.arrivals.add(place(slot, pair), 1);
      if (slot < x.size && x.slots) x.slots[place(slot, pair)] = next;
      if (!at_goal) x.by_next_state.add((seed * x.states + next) * 2, 1);
      if (!at_goal) x.by_next_state.add((seed * x.states + next) * 2 + 1, cost);
      fit(pair);
      values()[memory.state] = greatest(Real(0), greedy(memory.state).q);
    });
    return memory.novelty.value[0] > memory.replan_after;
  }

  INLINE int status() const {
    return memory.overflowed ? kSlotsFull : memory.finite ? kRunning : kNotFinite;
  }
};

}  // namespace jaxssp

// The horizon-free algorithm, with the gradient solver. See `agents/_horizon_free/_agent.py`.
#pragma once

#include "draws.h"
#include "search.h"

namespace jaxssp {

struct Agent {
  using Team = OneThread;
  using Sight = jaxssp::Sight;

  static constexpr Real kMaxBound = 0x1p40, kSampledReuse = 4;
  static constexpr int kThoroughness = 2;

  enum Cause { kEpisode, kDoubling, kOverestimate };

  struct Arrays : History::Arrays {
    void find(const Branch& call) {
      History::Arrays::find(call, call["progress.state.agent_state.history"]);
    }
  };

  struct Scalars {
    bool is_theory, plans_each_episode;
    const Real *cost_scale, *bonus_scale, *patience, *delta, *cost_floor, *search_steps, *radius;
    const Real *iota, *doubling_factor, *epsilon_scale, *refresh;  // Null if None.
    Real *weights, *bound, *directions, *worst_violation, *reuse_steps, *reuse_features;
    SumArrays capacity;
    int32_t *cause, *updates, *infeasible, *streak;

    void find(const Branch& settings, const Branch& memory) {
      is_theory = settings.has_option("confidence=theory");
      plans_each_episode = settings.has_option("replan=episode");
      settings.find("cost_scale", cost_scale);
      settings.find("bonus_scale", bonus_scale);
      settings.find("patience", patience);
      settings.find("delta", delta);
      settings.find("cost_floor", cost_floor);
      settings.find("search_steps", search_steps);
      settings.find("radius", radius);
      settings.find_if_present("iota", iota);
      settings.find_if_present("doubling_factor", doubling_factor);
      settings.find("epsilon_scale", epsilon_scale, is_theory && !iota);
      memory.find("weights", weights);
      memory.find("bound", bound);
      memory.find("directions", directions);
      memory.find_sum("capacity", capacity);
      memory.find("cause", cause);
      memory.find("updates", updates);
      memory.find("infeasible", infeasible);
      memory.find("streak", streak);
      memory.find("worst_violation", worst_violation);
      memory.find_if_present("reuse.steps", reuse_steps);
      memory.find("reuse.features", reuse_features, reuse_steps);
      settings.find("refresh", refresh, reuse_steps);
    }
  };

  struct Memory {};  // With one thread for a seed, `Own` serves as well.
  struct Scratch {};

  // The set's room follows it, and then the history's.
  struct Own {
    Directions directions;
    ByDirection capacity, capacity_remainder;
    bool plans_each_episode, reuses;
    Real cost_scale, bonus_scale, patience, cost_floor, radius, doubling_factor, refresh;
    Real iota, events;  // If ι is 0, it is 2¹¹ d ln(events · B (t + 1)).
    int search_steps, state;
    Vector<Real> weights, taken, planned_for[A];
    Real bound, worst_violation, reuse_steps;
    int32_t cause, updates[3], infeasible, streak;
  };

  static size_t own_bytes(int size) {
    return sizeof(Own) + sizeof(Pack) + sizeof(ConfidenceSet::Room) + History::room_bytes(size);
  }

  const Arrays& x;
  int64_t seed;
  Memory& memory;
  char* bytes;
  Scratch& scratch;

  INLINE Own& own() const { return *reinterpret_cast<Own*>(bytes); }

  INLINE ConfidenceSet::Room* room() const {
    char* end = bytes + sizeof(Own);
    return reinterpret_cast<ConfidenceSet::Room*>(end + -uintptr_t(end) % sizeof(Pack));
  }

  INLINE History history() const { return {x, seed, reinterpret_cast<char*>(room() + 1)}; }

  INLINE void read_settings(const Scalars& all) const {
    Own& m = own();
    m = {};
    m.plans_each_episode = all.plans_each_episode;
    m.reuses = all.reuse_steps;
    m.cost_scale = all.cost_scale[seed];
    m.bonus_scale = all.bonus_scale[seed];
    m.patience = all.patience[seed];
    m.cost_floor = all.cost_floor[seed];
    m.radius = all.radius[seed] * root(Real(D));
    m.search_steps = all.search_steps[seed];
    m.doubling_factor = all.doubling_factor ? all.doubling_factor[seed]
                        : all.is_theory     ? 8 * D * D
                                            : 2;
    m.refresh = m.reuses ? all.refresh[seed] : 0;
    m.iota = all.iota        ? all.iota[seed]
             : all.is_theory ? 0
                             : Real(1.75) * std::log(Real(kDirections));
    if (m.iota) return;
    m.events = 48 * D / (all.epsilon_scale[seed] / (Real(150) * D * D * D) * all.delta[seed]);
  }

  template <Direction kDirection>
  INLINE void exchange(const Scalars& all) const {
    if (kDirection == kRead) read_settings(all);
    Own& m = own();
    copy<kDirection>(m.bound, all.bound[seed]);
    copy<kDirection>(m.cause, all.cause[seed]);
    copy<kDirection>(m.infeasible, all.infeasible[seed]);
    copy<kDirection>(m.streak, all.streak[seed]);
    copy<kDirection>(m.worst_violation, all.worst_violation[seed]);
    if (m.reuses) copy<kDirection>(m.reuse_steps, all.reuse_steps[seed]);
    for (int n = 0; n < 3; n++) copy<kDirection>(m.updates[n], all.updates[seed * 3 + n]);
    for (int u = 0; u < kDirections; u++) {
      copy<kDirection>(m.capacity[u], all.capacity.value[seed * kDirections + u]);
      copy<kDirection>(m.capacity_remainder[u], all.capacity.remainder[seed * kDirections + u]);
    }
    for (int i = 0; i < D; i++) {
      copy<kDirection>(m.weights[i], all.weights[seed * D + i]);
      for (int u = 0; u < kDirections; u++) {
        copy<kDirection>(m.directions.entries[i][u],
                         all.directions[(seed * D + i) * kDirections + u]);
      }
      for (int a = 0; a < A && m.reuses; a++) {
        copy<kDirection>(m.planned_for[a][i], all.reuse_features[(seed * A + a) * D + i]);
      }
    }
  }

  // Searches, and doubles B for as long as the least value exceeds it.
  INLINE Candidate<Real> optimistic_point(ConfidenceSet& omega, const Actions& here,
                                          Real steps) const {
    Own& m = own();
    for (bool is_quick = true;; is_quick = !is_quick) {
      omega.bound = m.bound;
      omega.radius = m.radius * greatest(m.bound, Real(1));
      omega.iota =
          m.bonus_scale * (m.iota ? m.iota : 2048 * D * std::log(m.events * m.bound * (steps + 1)));
      const Candidate<Real> found =
          search(omega, here, m.weights, m.search_steps * (is_quick ? 1 : kThoroughness));
      m.weights = found.weights;
      const bool is_high = found.value > m.bound;
      if (is_quick ? !is_high && found.violation <= 0 : !(is_high && m.bound < kMaxBound))
        return found;
      if (!is_quick) m.bound *= 2;
    }
  }

  APART void plan(const Sight& sight) const {
    Own& m = own();
    const Actions here = sight[seed];
    History kept = history();
    kept.open();
    const Real steps = choose_directions(kept, here, m.directions);
    ConfidenceSet omega = {kept, m.directions, *room(), m.cost_scale, m.cost_floor};
    const Real violation = optimistic_point(omega, here, steps).violation;

    memset(m.capacity, 0, sizeof m.capacity);
    memset(m.capacity_remainder, 0, sizeof m.capacity_remainder);
    for (int n = 0; n < kept.rows; n++) {
      const Row row = kept.row(n);
      m.directions.add_information(row.features, row.visits, m.capacity, m.capacity_remainder);
    }
    for (Real& capacity : m.capacity) capacity = (m.doubling_factor - 1) * (1 + capacity);
    memset(m.capacity_remainder, 0, sizeof m.capacity_remainder);

    const bool is_infeasible = !(violation <= 0);
    m.updates[least<unsigned>(m.cause, kOverestimate)]++;
    m.infeasible += is_infeasible;
    m.streak = is_infeasible ? m.streak + 1 : 0;
    m.worst_violation = greatest(m.worst_violation, violation);
    m.reuse_steps = is_infeasible ? 0 : m.refresh * steps;
    if (!History::kKnowsAllFeatures) m.reuse_steps *= m.cause == kEpisode ? kSampledReuse : 0;
    for (int a = 0; a < A; a++) m.planned_for[a] = here[a];
  }

  struct Choice {
    int action;
    Real q;
  };

  INLINE Choice greedy(const Actions& actions) const {
    Choice best = {A, kInfinity};
    UNROLL_FEW for (int a = 0; a < A; a++) {
      const Real q = dot(actions[a], own().weights);
      const bool is_better = actions.has(a) & ((q < best.q) | (best.action == A));
      best = {is_better ? a : best.action, is_better ? q : best.q};
    }
    return best;
  }

  INLINE int act(const Sight& sight, Key, int) const {
    const int action = greedy(sight[seed]).action;
    own().taken = sight[seed][action % A];
    own().state = sight.state ? sight.state[seed] : 0;
    return action;
  }

  INLINE bool is_new_start(const Actions& start) const {
    bool differs = false;
    for (int a = 0; a < A && History::kKnowsAllFeatures; a++) {
      for (int i = 0; i < D; i++) differs |= start[a][i] != own().planned_for[a][i];
    }
    return differs;
  }

  INLINE bool observe(int action, Real cost, bool at_goal, const Sight& upcoming) const {
    Own& m = own();
    history().add(m.state, action, m.taken, cost, at_goal, upcoming);
    m.directions.add_information(m.taken, -1, m.capacity, m.capacity_remainder);
    Pack lowest = {};
    for (int u = 0; u < kDirections; u += kLanes) lowest = least(load(m.capacity + u), lowest);
    const bool has_doubled = least_of_lanes(lowest) < 0;
    m.reuse_steps -= 1;
    const bool is_new_episode = at_goal && m.plans_each_episode &&
                                (!m.reuses || m.reuse_steps < 0 || is_new_start(upcoming[seed]));
    m.cause = is_new_episode ? kEpisode : has_doubled ? kDoubling : kOverestimate;
    return is_new_episode || has_doubled || greedy(upcoming[seed]).q >= 2 * m.bound;
  }

  INLINE int status() const {
    const Own& m = own();
    if (history().is_full()) return kBufferFull;
    if (!std::isfinite(m.worst_violation)) return kNotFinite;
    return m.streak >= m.patience ? kInfeasible : m.bound >= kMaxBound ? kIterationLimit : kRunning;
  }
};

}  // namespace jaxssp

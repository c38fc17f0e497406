// The totals from which lsvi-adaptive takes its scale of cost. See `agents/_payments.py`.
#pragma once

#include "draws.h"
#include "run.h"

namespace jaxssp {

struct Payments {
  struct Arrays {
    SumArrays overall;
    int32_t *steps, *episodes, *episode_steps, *foreign_steps;
    Real *least_cost, *largest_cost;

    void find(const Branch& payments) {
      payments.find_sum("overall", overall);
      payments.find("steps", steps);
      payments.find("episodes", episodes);
      payments.find("episode_steps", episode_steps);
      payments.find("foreign_steps", foreign_steps);
      payments.find("least", least_cost);
      payments.find("largest", largest_cost);
    }
  };

  Sums<2> overall;  // Σ c and Σ c²
  int32_t steps, episodes, episode_steps, foreign_steps;
  Real least_cost, largest_cost;

  template <Direction kDirection>
  INLINE void copy_payments(const Arrays& x, int64_t n) {
    copy_sums<kDirection>(overall, x.overall, n);
    copy<kDirection>(steps, x.steps[n]);
    copy<kDirection>(episodes, x.episodes[n]);
    copy<kDirection>(episode_steps, x.episode_steps[n]);
    copy<kDirection>(foreign_steps, x.foreign_steps[n]);
    copy<kDirection>(least_cost, x.least_cost[n]);
    copy<kDirection>(largest_cost, x.largest_cost[n]);
  }

  INLINE void add(Real cost, bool at_goal) {
    overall.add(0, cost);
    overall.add(1, cost, cost);
    steps++;
    episodes += at_goal;
    episode_steps = at_goal ? 0 : episode_steps + 1;
    least_cost = least(cost, least_cost);
    largest_cost = greatest(cost, largest_cost);
  }

  INLINE bool is_from_log() const { return foreign_steps > steps / 3; }
  INLINE Real total() const { return overall.value[0]; }
  INLINE Real time() const { return Real(steps) + 1; }
  INLINE Real per_episode() const { return total() / (Real(episodes) + 1); }
  INLINE Real typical_episode() const { return or_one(per_episode()); }
  INLINE Real unit() const { return or_one(least(largest_cost, per_episode())); }
  INLINE Real least_step() const { return unit() / root(time()); }
  INLINE Real surcharge() const { return greatest(least_step() - least_cost, Real(0)); }

  INLINE Real lumpiness() const {
    const Real paid = or_one(total());
    return least((Real(episodes) + 1) * (overall.value[1] / paid) / paid, Real(1));
  }

  INLINE Real overdue(int dim) const {
    const Real earlier = steps - episode_steps;
    const Real lateness = episode_steps / (episodes > 0 ? earlier / episodes : Real(4) * dim);
    if (lateness <= 2) return 0;
    return greatest(lateness - greatest(std::log(Real(episodes) + 1), Real(2)), Real(0));
  }

  // `action`, or in an overdue episode now and then a random one, from draw `step` of a stream.
  INLINE int escaping(int action, int dim, const bool* mask, Key stream, int step) const {
    const Real cycles = overdue(dim) / 2;
    if (cycles == 0) return action;
    const Key key = fold_in(stream, step);
    const bool is_random = uniform(key, 0) < (cycles - std::floor(cycles)) / 2;
    return is_random ? uniform_action(uniform(key, 1), mask) : action;
  }
};

}  // namespace jaxssp

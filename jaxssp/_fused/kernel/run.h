// What a run counts and records, whatever the agent and the problem. See `_rollout/_loop.py`.
#pragma once

#include "call.h"
#include "lanes.h"

namespace jaxssp {

enum Status {
  kRunning = 0,
  kNotFinite = 2,
  kInvalidAction = 3,
  kDeadEnd = 4,
  kSlotsFull = 6,
  kInfeasible = 7,
  kIterationLimit = 8,
  kBufferFull = 9,
};

// Between the tile's arrays, which have seeds on their first axis, and the kernel's own copy.
enum Direction { kRead, kWrite };

template <Direction kDirection, class Own, class T>
INLINE void copy(Own&& own, T& array_entry) {
  if constexpr (kDirection == kRead) {
    own = array_entry;
  } else {
    array_entry = own;
  }
}

// Running sums whose error does not grow with the number of terms. See `_numerics.Sum`.
template <class Number>
INLINE void add_owed(Number owed, Number& value, Number& remainder) {
  const Number sum = value + owed;
  remainder = owed - (sum - value);
  value = sum;
}

struct SumArrays {
  Real *value, *remainder;
  INLINE void add(int64_t i, Real term) const {
    add_owed(term + remainder[i], value[i], remainder[i]);
  }
};

template <int N>
struct Sums {
  Real value[N], remainder[N];
  INLINE void add(int i, Real term) { add_owed(term + remainder[i], value[i], remainder[i]); }
  INLINE void add(int i, Real a, Real b) {
    add_owed(std::fma(a, b, remainder[i]), value[i], remainder[i]);
  }
};

template <Direction kDirection, int N>
INLINE void copy_sums(Sums<N>& own, SumArrays arrays, int64_t index) {
  for (int i = 0; i < N; i++) {
    copy<kDirection>(own.value[i], arrays.value[index * N + i]);
    copy<kDirection>(own.remainder[i], arrays.remainder[index * N + i]);
  }
}

// The curves of a tile, and the episodes after which they get a point.
struct Curves {
  int seeds, points;
  const int32_t* episodes;
  Real* totals;
  int32_t* step_counts;

  void find(const Branch& call) {
    call.find("job.points", episodes);
    call.find("progress.curves", totals);
    call.find("progress.step_counts", step_counts);
    seeds = call.length("progress.curves", 0);
    points = call.length("progress.curves", 1);
  }
};

struct Run {
  struct Arrays {
    const Real* seconds;
    const int32_t *num_points, *max_steps;
    int32_t *episodes, *steps, *plans, *status, *first_episode, *first_step, *recorded;
    bool* wants_plan;
    SumArrays totals;

    void find(const Branch& call) {
      call.find("seconds", seconds);
      call.find("job.num_points", num_points);
      call.find("job.max_steps", max_steps);
      const Branch progress = call["progress"], state = progress["state"];
      progress.find("first_episode", first_episode);
      progress.find("first_step", first_step);
      progress.find("recorded", recorded);
      state.find("wants_plan", wants_plan);
      state.find("status", status);
      state.find("episodes", episodes);
      state.find("steps", steps);
      state.find("plans", plans);
      state.find_sum("totals", totals);
    }
  };

  int64_t index;   // The seed's place in the tile's arrays.
  Sums<3> totals;  // Cost, regret and pseudo-regret.
  int32_t episodes, steps, plans, status, first_episode, first_step, recorded;
  int32_t num_points, max_steps;
  bool wants_plan;

  template <Direction kDirection>
  INLINE void copy_run(const Arrays& x) {
    copy<kDirection>(episodes, x.episodes[index]);
    copy<kDirection>(steps, x.steps[index]);
    copy<kDirection>(plans, x.plans[index]);
    copy<kDirection>(status, x.status[index]);
    copy<kDirection>(wants_plan, x.wants_plan[index]);
    copy<kDirection>(first_episode, x.first_episode[index]);
    copy<kDirection>(first_step, x.first_step[index]);
    copy<kDirection>(recorded, x.recorded[index]);
    copy_sums<kDirection>(totals, x.totals, index);
    if (kDirection == kRead) num_points = *x.num_points, max_steps = *x.max_steps;
  }

  INLINE bool is_running() const {
    const bool has_steps = steps - first_step < max_steps && steps < INT32_MAX;
    return status == kRunning && recorded < num_points && has_steps;
  }

  // Whether a step can be taken. If it cannot, this sets the status.
  INLINE bool accepts(bool action_exists, Real cost, Real gap) {
    if (action_exists && std::isfinite(cost) && std::isfinite(gap)) return true;
    const bool is_dead_end = std::isfinite(cost) && std::isinf(gap);
    status = !action_exists ? kInvalidAction : is_dead_end ? kDeadEnd : kNotFinite;
    return false;
  }

  // Counts a step. `best` is V* of the start, or 0 if that is not known.
  INLINE void count(const Curves& curves, Real cost, Real gap, bool at_goal, Real best) {
    steps++;
    episodes += at_goal;
    totals.add(0, cost);
    totals.add(1, at_goal ? cost - best : cost);
    totals.add(2, gap);
    if (!at_goal || episodes - first_episode != curves.episodes[recorded]) return;
    const int64_t point = index * curves.points + recorded++;
    UNROLL for (int i = 0; i < 3; i++)
      curves.totals[3 * point + i] = totals.value[i];
    curves.step_counts[point] = steps;
  }
};

}  // namespace jaxssp

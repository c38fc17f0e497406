// The two histories of the horizon-free algorithm. See `agents/_horizon_free/`.
//
// Both show themselves as rows. A row is a φ with its visits, its cost and its outcomes: a pair of
// a finite problem, or a single step. The lanes of a Pack are the points w at which they are read.
#pragma once

#include "run.h"
#include "team.h"

namespace jaxssp {

constexpr int D = JAXSSP_DIM;

template <class Number>
struct Vector {
  Number entries[D];
  INLINE Number& operator[](int i) { return entries[i]; }
  INLINE const Number& operator[](int i) const { return entries[i]; }
};

template <class Function>
INLINE auto vector_of(Function entry) {
  Vector<std::decay_t<decltype(entry(0))>> vector;
  UNROLL for (int i = 0; i < D; i++)
    vector[i] = entry(i);
  return vector;
}

template <class X, class Y>
INLINE auto dot(const X& x, const Y& y) {
  auto sum = x[0] * y[0];
  UNROLL for (int i = 1; i < D; i++) {
    if constexpr (sizeof sum == sizeof(Real)) {
      sum = std::fma(x[i], y[i], sum);
    } else {
      sum = multiply_add(x[i] - Pack{}, y[i], sum);
    }
  }
  return sum;
}

using Points = Vector<Pack>;

// Stands for `Points` that are all the same. A product with it can use the lanes for its terms.
struct OnePoint {
  Vector<Real> w;
};

INLINE Pack dot(const Vector<Real>& x, const OnePoint& point) {
  constexpr int kInPacks = D / kLanes * kLanes;
  Pack terms = {};
  UNROLL for (int i = 0; i < kInPacks; i += kLanes)
    terms = multiply_add(load(&x[i]), load(&point.w[i]), terms);
  Real sum = kInPacks ? sum_of_lanes(terms) : 0;
  UNROLL for (int i = kInPacks; i < D; i++)
    sum = std::fma(x[i], point.w[i], sum);
  return all(sum);
}

// The actions of a state. Those that it lacks have φ = 0.
struct Actions {
  const Vector<Real>* features;
  const bool* mask;

  INLINE bool has(int a) const { return mask[a]; }
  INLINE const Vector<Real>& operator[](int a) const { return features[a]; }
};

// The states that the seeds are in, or all the states of their problems.
struct Sight {
  const Real* features;  // [..., A, D]
  const bool* mask;
  const int32_t* state;

  void find(const Branch& sight) {
    sight.find("features", features);
    sight.find("mask", mask);
    sight.find_if_present("state", state);
  }

  INLINE Actions operator[](int64_t n) const {
    return {reinterpret_cast<const Vector<Real>*>(features) + n * A, mask + n * A};
  }
};

// V = [min_a Q]_[0, 2B] of a next state, and ∂V/∂w. See `clipped_values`.
struct Successor {
  Pack value;
  Points slope;
  Vector<Real> first_slope;  // Its first lane again. Where only that is read, it is far cheaper.

  template <class At>
  static INLINE Successor of(const Actions& actions, const At& w, Real bound) {
    Pack q[A], lowest = all(kInfinity), ties = {};
    bool is_goal = true;
    UNROLL_FEW for (int a = 0; a < A; a++) {
      q[a] = actions.has(a) ? dot(actions[a], w) : all(kInfinity);
      lowest = least(q[a], lowest);
      is_goal &= !actions.has(a);
    }
    Successor next = {};
    if (is_goal) return next;
    next.value = least(greatest(lowest, Pack{}), all(2 * bound));
    UNROLL_FEW for (int a = 0; a < A; a++) {
      q[a] = q[a] == lowest ? all(1) : Pack{};
      ties += q[a];
    }
    const Pack share = least(lowest, 2 * bound - lowest) > 0 ? 1 / ties : Pack{};
    UNROLL_FEW for (int a = 0; a < A; a++) {
      const Pack own = q[a] * share;
      UNROLL for (int i = 0; i < D; i++)
        next.slope[i] = multiply_add(own, all(actions[a][i]), next.slope[i]);
      UNROLL for (int i = 0; i < D; i++)
        next.first_slope[i] = std::fma(at(own, 0), actions[a][i], next.first_slope[i]);
    }
    return next;
  }
};

struct Row {
  Vector<Real> features;
  Real visits, cost;
};

// See `evenly_spread`.
INLINE int evenly_spread(int n, int count, int size) {
  return int64_t{n} * greatest(size - 1, 0) / greatest(count - 1, 1);
}

// See `_counted.py`.
struct Counts {
  static constexpr bool kKnowsAllFeatures = true;

  struct Arrays {
    Sight table;
    int32_t *visits, *arrivals;  // [A, S] and [S, A, S]
    SumArrays costs;
    int states;

    void find(const Branch& call, const Branch& history) {
      table.find(call["table"]);
      history.find("visits", visits);
      history.find("arrivals", arrivals);
      history.find_sum("costs", costs);
      states = history.length("visits", -1);
    }
  };

  struct Outcome {
    int next_state;
    Real count;
  };

  struct Visited {
    Row row;
    int first, end;  // Of its outcomes.
  };

  // The room holds a `Successor` for each state and the goal, the rows, and then their outcomes.
  static size_t room_bytes(size_t states) {
    return (states + 1) * (sizeof(Successor) + states * A * sizeof(Outcome)) +
           states * A * sizeof(Visited);
  }

  const Arrays& x;
  int64_t seed;
  char* room;
  int rows = 0;

  INLINE Successor* successors() const { return reinterpret_cast<Successor*>(room); }
  INLINE Visited* visited() const {
    return reinterpret_cast<Visited*>(successors() + x.states + 1);
  }
  INLINE Outcome* outcomes() const { return reinterpret_cast<Outcome*>(visited() + x.states * A); }
  INLINE Actions actions(int state) const { return x.table[seed * x.states + state]; }
  INLINE int valid(int state) const { return least<uint32_t>(state, x.states - 1); }
  INLINE int pairs() const { return x.states * A; }

  INLINE int32_t& arrivals(int next_state, int pair) const {
    return x.arrivals[(seed * x.states + next_state) * pairs() + pair];
  }

  INLINE void add(int state, int action, const Vector<Real>&, Real cost, bool at_goal,
                  const Sight& upcoming) const {
    const int pair = action * x.states + valid(state);
    x.visits[seed * pairs() + pair]++;
    x.costs.add(seed * pairs() + pair, cost);
    if (!at_goal) arrivals(valid(upcoming.state[seed]), pair)++;
  }

  INLINE bool is_full() const { return false; }

  // Lists the rows, before a plan.
  INLINE void open() {
    int end = 0;
    for (int pair = 0; pair < pairs(); pair++) {
      const int visits = x.visits[seed * pairs() + pair], first = end;
      if (!visits) continue;
      int to_goal = visits;
      for (int next = 0; next <= x.states; next++) {
        const int count = next < x.states ? arrivals(next, pair) : to_goal;
        if (count) outcomes()[end++] = {next, Real(count)};
        to_goal -= count;
      }
      const Real cost = x.costs.value[seed * pairs() + pair] / visits;
      visited()[rows++] = {{pair_features(pair), Real(visits), cost}, first, end};
    }
    successors()[x.states] = Successor{};
  }

  INLINE Vector<Real> pair_features(int pair) const {
    return actions(pair % x.states)[pair / x.states];
  }

  INLINE const Row& row(int n) const { return visited()[n].row; }

  // The φ that lends the set its direction n of `count`.
  INLINE Vector<Real> lender(int n, int count) const {
    return pair_features(evenly_spread(n, count, pairs()));
  }

  template <class Visit>
  INLINE void each_known(Visit visit) const {
    for (int pair = 0; pair < pairs(); pair++) visit(pair_features(pair));
  }

  // Must be called before `each_outcome` with the same points.
  template <class At>
  INLINE void move_to(const At& w, Real bound) const {
    for (int s = 0; s < x.states; s++) successors()[s] = Successor::of(actions(s), w, bound);
  }

  template <class At, class Visit>
  INLINE void each_outcome(int row, const At&, Real, Visit visit) const {
    for (int n = visited()[row].first; n < visited()[row].end; n++) {
      visit(outcomes()[n].count, successors()[outcomes()[n].next_state]);
    }
  }
};

// The same, for `_sampled.py`.
struct Samples {
  static constexpr bool kKnowsAllFeatures = false;
  static constexpr int kPage = 256;

  struct Arrays {
    Real *taken, *costs, *following;
    bool* masks;
    int32_t* count;
    int pages;

    void find(const Branch&, const Branch& history) {
      history.find("steps.taken", taken);
      history.find("steps.costs", costs);
      history.find("steps.following", following);
      history.find("steps.masks", masks);
      history.find("count", count);
      pages = history.length("steps.costs", 1);
    }
  };

  // A plan reads each step dozens of times, so it first copies the step's numbers to one place.
  struct Step {
    Row row;
    Vector<Real> following[A];
    bool mask[A];
  };

  static size_t room_bytes(size_t pages) { return pages * kPage * sizeof(Step); }

  const Arrays& x;
  int64_t seed;
  char* room;
  int rows = 0;

  // Of step n, in an array that has `width` numbers for each step. They lie a page apart.
  INLINE int64_t first_of(unsigned n, int width) const {
    return (seed * x.pages + n / kPage) * width * kPage + n % kPage;
  }

  INLINE void add(int, int, const Vector<Real>& features, Real cost, bool at_goal,
                  const Sight& upcoming) const {
    const int n = x.count[seed]++;
    const Actions next = upcoming[seed];
    x.costs[first_of(n, 1)] = cost;
    for (int i = 0; i < D; i++) x.taken[first_of(n, D) + i * kPage] = features[i];
    for (int a = 0; a < A && !at_goal; a++) {
      x.masks[first_of(n, A) + a * kPage] = next.has(a);
      for (int i = 0; i < D; i++)
        x.following[first_of(n, D * A) + (i * A + a) * kPage] = next[a][i];
    }
  }

  INLINE bool is_full() const { return x.count[seed] / kPage >= x.pages; }

  INLINE Step* steps() const { return reinterpret_cast<Step*>(room); }

  INLINE void open() {
    rows = x.count[seed];
    for (int n = 0; n < rows; n++) {
      Step& step = steps()[n];
      const Real *taken = x.taken + first_of(n, D), *next = x.following + first_of(n, D * A);
      step.row = {vector_of([&](int i) { return taken[i * kPage]; }), 1, x.costs[first_of(n, 1)]};
      for (int a = 0; a < A; a++) {
        step.following[a] = vector_of([&](int i) { return next[(i * A + a) * kPage]; });
        step.mask[a] = x.masks[first_of(n, A) + a * kPage];
      }
    }
  }

  INLINE const Row& row(int n) const { return steps()[n].row; }
  INLINE Actions following(int n) const { return {steps()[n].following, steps()[n].mask}; }

  INLINE Vector<Real> lender(int n, int count) const {
    return row(evenly_spread(n, count, rows)).features;
  }

  template <class Visit>
  INLINE void each_known(Visit visit) const {
    for (int n = 0; n < rows; n++) {
      for (int a = -1; a < A; a++) visit(a < 0 ? row(n).features : following(n)[a]);
    }
  }

  template <class At>
  INLINE void move_to(const At&, Real) const {}

  template <class At, class Visit>
  INLINE void each_outcome(int row, const At& w, Real bound, Visit visit) const {
    visit(Real(1), Successor::of(following(row), w, bound));
  }
};

using History = std::conditional_t<JAXSSP_COUNTS, Counts, Samples>;

}  // namespace jaxssp

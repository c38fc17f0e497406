// The ridge regression and its optimistic backup. See `agents/blocks/_ridge/dense.py`.
#pragma once

#include "group.h"

namespace jaxssp {

// Adds a step to the regression's sums.
INLINE void add_to_regression(const Group& group, int lane, const Step& step) {
  Seed& seed = group.seeds[lane];
  Real phi[D];
  UNROLL for (int i = 0; i < D; i++)
    phi[i] = step.features[i];
  UNROLL for (int i = 0; i < D; i++) {
    UNROLL_ON_GPU for (int j = 0; j < D; j++)
      seed.gram.add(i * D + j, phi[i], phi[j]);
  }
  UNROLL_ON_GPU for (int i = 0; i < D; i++)
    seed.cost_sums.add(i, phi[i], step.cost);
  if (step.at_goal()) return;
  UNROLL for (int i = 0; i < D; i++) {
    Real& remainder = in_lane(group.tables.arrival_remainders[step.next_state][i], lane);
    Real& value = in_lane(group.tables.arrivals[step.next_state][i], lane);
    add_owed(phi[i] + remainder, value, remainder);
  }
}

// Adds its squared width to the sum of those since the last plan.
INLINE void add_to_novelty(const Group& group, int lane, const Step& step) {
  const Real width = in_lane(group.tables.widths[step.pair], lane);
  group.seeds[lane].novelty.add(0, width, width);
}

// Sets the lower triangles of L and L⁻¹, where LLᵀ = Σ φφᵀ + λI.
PHASE void factorize(const Group& group, Pack regularizer, Pack (&factor)[D][D],
                     Pack (&whiten)[D][D]) {
  UNROLL_ON_GPU for (int j = 0; j < D; j++) {
    UNROLL_ON_GPU for (int i = j; i < D; i++) {
      Pack sum = each_lane([&](int lane) { return group.seeds[lane].gram.value[i * D + j]; });
      if (i == j) sum += regularizer;
      UNROLL_ON_GPU for (int k = 0; k < j; k++)
        sum = multiply_add(-factor[i][k], factor[j][k], sum);
      if (i == j) whiten[j][j] = 1 / root(sum);
      factor[i][j] = sum * whiten[j][j];
    }
  }
  UNROLL_ON_GPU for (int j = 0; j < D; j++) {
    UNROLL_ON_GPU for (int i = j + 1; i < D; i++) {
      Pack sum = {};
      UNROLL_ON_GPU for (int k = j; k < i; k++)
        sum = multiply_add(-factor[i][k], whiten[k][j], sum);
      whiten[i][j] = sum * whiten[i][i];
    }
  }
}

// y = L⁻¹x, for the vector x(0), ..., x(D − 1).
template <class Function>
INLINE void whitened(const Pack (&whiten)[D][D], Function x, Pack (&y)[D]) {
  UNROLL for (int j = 0; j < D; j++) {
    const Pack entry = x(j);
    UNROLL for (int i = j; i < D; i++) {
      y[i] = j ? multiply_add(whiten[i][j], entry, y[i]) : whiten[i][j] * entry;
    }
  }
}

// Stores Λ⁻¹x, as L⁻ᵀ(L⁻¹x). Forming Λ⁻¹ would lose the digits of features that repeat.
template <class Function>
INLINE void solve(const Pack (&whiten)[D][D], Function x, Whole mask, Stored (&result)[D]) {
  Pack y[D];
  whitened(whiten, x, y);
  UNROLL for (int j = 0; j < D; j++) {
    Pack sum = whiten[j][j] * y[j];
    UNROLL for (int i = j + 1; i < D; i++)
      sum = multiply_add(whiten[i][j], y[i], sum);
    store_if(mask, result[j], sum);
  }
}

// Freezes the sums into a regression, in the lanes that are planning. `bonus` is of a width.
template <class Bonus>
PHASE void fit(const Group& group, Whole planning, Pack regularizer, const Bonus& bonus) {
  Tables& tables = group.tables;
  Pack factor[D][D], whiten[D][D];
  factorize(group, regularizer, factor, whiten);
  UNROLL_ON_GPU for (int i = 0; i < D; i++) {
    UNROLL_ON_GPU for (int j = 0; j <= i; j++) {
      store_if(planning, tables.root[j][i], factor[i][j]);
      store_if(planning, tables.whiten[i][j], whiten[i][j]);
    }
  }
  const auto cost_sum = [&](int i) {
    return each_lane([&](int lane) { return group.seeds[lane].cost_sums.value[i]; });
  };
  solve(whiten, cost_sum, planning, tables.offset);
  UNROLL_FEW_ON_GPU for (int s = 0; s < S; s++) {
    const auto arrivals = [&](int i) -> Pack { return tables.arrivals[s][i]; };
    solve(whiten, arrivals, planning, group.regression.gain[s]);
  }
  UNROLL_FEW_ON_GPU for (int pair = 0; pair < S * A; pair++) {
    Pack y[D], squares = {};
    whitened(whiten, [&](int i) { return group.feature(pair, i); }, y);
    UNROLL for (int i = 0; i < D; i++)
      squares = multiply_add(y[i], y[i], squares);
    const Pack width = root(squares);
    store_if(planning, tables.widths[pair], width);
    store_if(planning, group.regression.bonuses[pair],
             group.is_available(pair) ? bonus(width) : all(-kInfinity));
  }
}

// ‖x‖²_Λ, for the vector x(0), ..., x(D − 1).
template <class Function>
INLINE Pack squared_distance(const Group& group, Function x) {
  Pack squares = {};
  UNROLL_ON_GPU for (int i = 0; i < D; i++) {
    Pack sum = {};
    UNROLL_ON_GPU for (int j = i; j < D; j++)
      sum = multiply_add(group.tables.root[i][j], x(j), sum);
    squares = multiply_add(sum, sum, squares);
  }
  return squares;
}

// The weights on which each seed's plan starts an interval.
INLINE void first_layers(const Group& group, Pack (&w)[D]) {
  UNROLL_ON_GPU for (int i = 0; i < D; i++) {
    w[i] = each_lane(
        [&](int lane) { return in_lane(group.layers[group.seeds[lane].depth - 1][i], lane); });
  }
}

// Q = φᵀw − bonus
INLINE Pack q_value(const Group& group, int pair, const Pack (&w)[D]) {
  Pack q = multiply_add(group.feature(pair, 0), w[0], -Pack(group.regression.bonuses[pair]));
  UNROLL for (int i = 1; i < D; i++)
    q = multiply_add(group.feature(pair, i), w[i], q);
  return q;
}

// Calls visit(a, Q) for each action in turn. One Q is a chain of operations that wait for each
// other, so a few are computed side by side.
template <class Visit>
INLINE void each_q_value(const Group& group, int s, const Pack (&w)[D], Visit visit) {
  constexpr int kAtOnce = A % 8 == 0 && kLanes > 1 ? 8
                          : A % 4 == 0             ? 4
                          : A % 3 == 0             ? 3
                                                   : 2 - A % 2;
  for (int first = 0; first < A; first += kAtOnce) {
    const int pair = s * A + first;
    Pack q[kAtOnce];
    UNROLL for (int n = 0; n < kAtOnce; n++)
      q[n] = -Pack(group.regression.bonuses[pair + n]);
    UNROLL for (int i = 0; i < D; i++) {
      UNROLL for (int n = 0; n < kAtOnce; n++) {
        q[n] = multiply_add(group.feature(pair + n, i), w[i], q[n]);
      }
    }
    UNROLL for (int n = 0; n < kAtOnce; n++)
      visit(first + n, q[n]);
  }
}

INLINE Pack least_q(const Group& group, int s, const Pack (&w)[D]) {
  Pack best = {};
  each_q_value(group, s, w, [&](int a, Pack q) { best = a ? least(best, q) : q; });
  return best;
}

struct Choice {
  Pack action, q;
};

// The first action of least Q. It is 0 if none has a Q below ∞.
INLINE Choice greedy_choice(const Group& group, int s, const Pack (&w)[D]) {
  Choice best = {Pack{}, all(kInfinity)};
  each_q_value(group, s, w, [&](int a, Pack q) {
    best = {q < best.q ? all(a) : best.action, least(q, best.q)};
  });
  return best;
}

// Copies the features of each lane's action into `pinned`. Mostly they are there already.
INLINE void pin(const Group& group, int s, Pack action) {
  Tables& tables = group.tables;
  if (!any(action != Pack(tables.pinned_actions[s]))) return;
  tables.pinned_actions[s] = action;
  Pack phi[D] = {};
  for (int a = 0; a < A; a++) {
    UNROLL for (int i = 0; i < D; i++) {
      phi[i] = action == Real(a) ? group.feature(s * A + a, i) : phi[i];
    }
  }
  UNROLL for (int i = 0; i < D; i++)
    tables.pinned[s][i] = phi[i];
}

INLINE Pack clip(Pack q, Pack ceiling) { return least(ceiling, greatest(Pack{}, q)); }

// w = Λ⁻¹ Σ φ (c + V(s')), for the values V = value(s).
template <class Function>
INLINE void weights_for(const Group& group, Function value, Pack (&w)[D]) {
  Pack sums[D] = {};
  UNROLL_FEW_ON_GPU for (int s = 0; s < S; s++) {
    const Pack v = value(s);
    UNROLL for (int i = 0; i < D; i++) {
      sums[i] = multiply_add(group.regression.gain[s][i], v, sums[i]);
    }
  }
  UNROLL for (int i = 0; i < D; i++)
    w[i] = Pack(group.tables.offset[i]) + sums[i];
}

// image = G(w), the weights for V = [min_a Q]_[0, ceiling]. It also pins ∂V(s)/∂w, which is the
// greedy φ, or 0 where V is clipped.
PHASE void linearize(const Group& group, Pack ceiling, const Pack (&point)[D], Pack (&image)[D]) {
  Pack w[D];
  UNROLL for (int i = 0; i < D; i++)
    w[i] = point[i];
  for (int s = 0; s < S; s++) {
    const Choice best = greedy_choice(group, s, w);
    const Pack v = clip(best.q, ceiling);
    group.tables.least_q[s] = v;
    pin(group, s, least(v, ceiling - v) > 0 ? best.action : all(kNoAction));
  }
  weights_for(group, [&](int s) -> Pack { return group.tables.least_q[s]; }, image);
}

}  // namespace jaxssp

// Backward induction that stops at its fixed point. See `agents/blocks/_layers.py`.
#pragma once

#include "shortlist.h"

namespace jaxssp {

constexpr int kBlock = 8;  // Layers between two tests for the fixed point.
constexpr Real kRecursionTolerance = 4 * kEpsilon;

// Fills the layers of the lanes that are planning, and returns how many each has.
PHASE Whole backward(const Group& group, Whole planning, const int32_t* horizons,
                     const Real* terminal_costs, Pack ceiling) {
  const Pack terminal_cost = group.setting(terminal_costs);
  Whole depth = each_lane<Whole>([&](int lane) { return horizons[group.seeds[lane].index]; });
  Pack w[D], previous[D] = {}, change = {}, rate = {};
  weights_for(group, [&](int) { return terminal_cost; }, w);
  Shortlist shortlist(group);
  for (int start = 0; any(planning && depth > start); start += kBlock) {
    const Whole live = planning && depth > start;
    const int end = start + kBlock;
    if (kShortlists && start >= 2 * kBlock) shortlist.narrow(w, previous, rate, live);
    for (int row = start; row < end; row++) {
      UNROLL for (int i = 0; i < D; i++) {
        store_if(planning, group.layers[row][i], w[i]);
        previous[i] = w[i];
      }
      if constexpr (kShortlists) {
        shortlist.minimize(w, live);
        weights_for(group, [&](int s) { return clip(group.tables.least_q[s], ceiling); }, w);
      } else {
        weights_for(group, [&](int s) { return clip(least_q(group, s, previous), ceiling); }, w);
      }
    }
    const Pack earlier = change;
    change = max_norm([&](int i) { return w[i] - previous[i]; });
    rate = root(root(root(change / earlier)));  // For each of a block's 8 layers.
    const Pack size = max_norm([&](int i) { return w[i]; });
    depth = change > kRecursionTolerance * size || depth < end ? depth : Whole{} + end;
  }
  return depth;
}

}  // namespace jaxssp

// Leaving out of min_a Q the actions that cannot attain it. This changes no bit.
//
// As the recursion settles, w moves along nearly one line. So a tube is laid around the segment
// that it is expected to follow, and each lane pins the action that is greedy at the far end. Q is
// linear in w, so an action that trails the pinned one at both ends, by more than the tube's radius
// can make up, is greedy nowhere inside. The rest are the rivals. Should w leave the tube, all
// actions return.
#pragma once

#include "ridge.h"

namespace jaxssp {

#ifndef JAXSSP_SHORTLISTS  // Tests set it to 0, and compare the two.
#define JAXSSP_SHORTLISTS 1
#endif

constexpr bool kShortlists = JAXSSP_SHORTLISTS && kLanes > 1 && A > 2;

class Shortlist {
 public:
  INLINE explicit Shortlist(const Group& group) : group_(group) {}

  // Sets `least_q` to min_a Q, in the lanes that are live.
  INLINE void minimize(const Pack (&w)[D], Whole live) {
    Tables& tables = group_.tables;
    if (rivals_ <= kLongest && any(live && !contains(w))) rivals_ = kAll;
    if (rivals_ > kLongest) {
      for (int s = 0; s < S; s++) tables.least_q[s] = least_q(group_, s, w);
      return;
    }
    for (int s = 0; s < S; s++) {
      Pack q = -tables.pinned_bonuses[s];
      UNROLL for (int i = 0; i < D; i++)
        q = multiply_add(tables.pinned[s][i], w[i], q);
      tables.least_q[s] = q;
    }
    for (int n = 0; n < rivals_; n++) {
      const unsigned pair = tables.rivals[n];
      Stored& best = tables.least_q[pair / A];
      best = least<Pack>(best, q_value(group_, pair, w));
    }
  }

  // Lays a new tube from w, if that may shorten the list. The last layer moved w from `previous`,
  // and each next one is expected to move it `rate` times as far. A wrong guess costs only time.
  INLINE void narrow(const Pack (&w)[D], const Pack (&previous)[D], Pack rate, Whole live) {
    if (rivals_ <= kShortEnough || (rivals_ <= kLongest && is_final_)) return;
    const Pack layers = least(all(kMostLayers), kOvershoot * rate / greatest(Pack{}, 1 - rate));
    UNROLL for (int i = 0; i < D; i++) {
      start_[i] = w[i];
      end_[i] = multiply_add(layers, w[i] - previous[i], w[i]);
    }
    const int before = rivals_;
    list_rivals(live);
    is_final_ = rivals_ * 5 > before * 4;
  }

 private:
  static constexpr int kAll = S * A;
  static constexpr int kLongest = S * (A - 1) * 3 / 4;  // A longer list is slower than all pairs.
  static constexpr int kShortEnough = S * A / 8;
  static constexpr Real kMostLayers = 256, kOvershoot = 1.2, kWidthShare = 1.0 / 128;
  static constexpr Real kRounding = 8 * D * kEpsilon;  // Bounds the relative errors of the test.

  INLINE Whole contains(const Pack (&w)[D]) const {
    Pack along = {};
    UNROLL for (int i = 0; i < D; i++)
      along = multiply_add(w[i] - start_[i], move_[i], along);
    along = least(greatest(along * inverse_square_, Pack{}), all(1));
    return max_norm([&](int i) { return multiply_add(along, move_[i], start_[i] - w[i]); }) <=
           radius_;
  }

  PHASE void list_rivals(Whole live) {
    Pack squares = {};
    UNROLL for (int i = 0; i < D; i++) {
      move_[i] = end_[i] - start_[i];
      squares = multiply_add(move_[i], move_[i], squares);
    }
    inverse_square_ = 1 / squares;
    const Pack length = max_norm([&](int i) { return move_[i]; });
    const Pack size = max_norm([&](int i) { return start_[i]; }) + 2 * length;
    radius_ = kWidthShare * length + kRounding * size;
    const Pack norm = group_.of_seeds([](const Seed& seed) { return seed.feature_norm; });
    const Pack margin = 2 * norm * (radius_ + kRounding * size);

    Tables& tables = group_.tables;
    int count = 0;
    for (int s = 0; s < S; s++) {
      Pack first[A], last[A];
      each_q_value(group_, s, start_, [&](int a, Pack q) { first[a] = q; });
      each_q_value(group_, s, end_, [&](int a, Pack q) { last[a] = q; });
      Pack own_first = first[0], own_last = last[0], bonus = group_.regression.bonuses[s * A];
      Pack pinned = {};
      UNROLL_FEW for (int a = 1; a < A; a++) {
        const Whole better = last[a] < own_last;
        pinned = better ? all(a) : pinned;
        bonus = better ? Pack(group_.regression.bonuses[s * A + a]) : bonus;
        own_first = better ? first[a] : own_first;
        own_last = better ? last[a] : own_last;
      }
      pin(group_, s, pinned);
      tables.pinned_bonuses[s] = bonus;
      const Pack lead = margin + kRounding * (magnitude(own_first) + magnitude(own_last));
      UNROLL_FEW for (int a = 0; a < A; a++) {
        const Whole trails = (first[a] - own_first > lead) & (last[a] - own_last > lead);
        tables.rivals[count] = s * A + a;
        count += any(live & ~trails & (pinned != Real(a)));
      }
    }
    rivals_ = count;
  }

  const Group& group_;
  Pack start_[D] = {}, end_[D] = {}, move_[D] = {}, inverse_square_ = {}, radius_ = {};
  int rivals_ = kAll;
  bool is_final_ = false;
};

}  // namespace jaxssp

// The bonus of lsvi-adaptive, in replay and on tables. See `agents/_outlook.py`.
#pragma once

#include "payments.h"

namespace jaxssp {

// A `Number` is a Real, or a Pack of them for several states at once.
struct Outlook {
  static constexpr Real kNoiseFactor = 0.85, kLotteryShare = 0.4, kJumpFactor = 0.7;
  static constexpr Real kMaturity = 7, kLumpinessFactor = 4;

  Real scale, logarithm, gap_share;

  static INLINE Outlook hopeful(const Payments& paid, Real information, Real bonus_scale) {
    const Real episodes = paid.episodes;
    const Real age =
        episodes / (information + 1) * (1 + kLumpinessFactor * paid.lumpiness()) / kMaturity;
    const Real growth = age > 1 ? least(age, root(1 + std::log(age) / 2)) : age;
    const Real gap_share = paid.is_from_log() ? 0.4 : 0.8;
    return {bonus_scale * growth, std::log(Real(kE) + episodes), gap_share};
  }

  template <class Number>
  INLINE Number bonus(Number novelty, Number cost, Number onward, Number variance) const {
    const Number jump = kJumpFactor * kJumpFactor * logarithm * onward * novelty;
    const Number unseen = onward * least(kLotteryShare * cost, jump) +
                          onward * onward * (novelty * novelty * novelty);
    return scale * root(logarithm * novelty * (kNoiseFactor * kNoiseFactor * variance + unseen));
  }
};

}  // namespace jaxssp

// What lsvi-adaptive's least squares keeps beside its regression, and the sizes of its bonus.
// See `agents/_least_squares/_plans.py`.
#pragma once

#include "payments.h"

namespace jaxssp {

template <class Number>
struct Bonus {
  Number linear, quadratic, surcharge;
  INLINE Number operator()(Number width) const {
    return (linear + quadratic * width) * width - surcharge;
  }
};

struct Plans {
  static constexpr Real kTolerance = 0.25, kBoundInertia = 0.9;

  struct Arrays {
    const Real *bonus_scale, *regularizer, *noise_factor, *range_factor, *replan_after;
    Payments::Arrays paid;
    Real *squared_norm, *value_bound, *mean_square, *linear, *quadratic, *surcharge;
    int32_t* unsettled;

    void find(const Branch& settings, const Branch& memory) {
      settings.find("bonus_scale", bonus_scale);
      settings.find("regularizer", regularizer);
      settings.find("noise_factor", noise_factor);
      settings.find("range_factor", range_factor);
      settings.find("replan_after", replan_after);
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

  Real bonus_scale, regularizer, noise_factor, range_factor, replan_after;
  Payments paid;
  Bonus<Real> bonus;
  Real squared_norm, value_bound, mean_square;
  int32_t unsettled;

  template <Direction kDirection>
  INLINE void copy_plans(const Arrays& x, int64_t n) {
    bonus_scale = x.bonus_scale[n];
    regularizer = x.regularizer[n];
    noise_factor = x.noise_factor[n];
    range_factor = x.range_factor[n];
    replan_after = x.replan_after[n];
    paid.copy_payments<kDirection>(x.paid, n);
    copy<kDirection>(bonus.linear, x.linear[n]);
    copy<kDirection>(bonus.quadratic, x.quadratic[n]);
    copy<kDirection>(bonus.surcharge, x.surcharge[n]);
    copy<kDirection>(squared_norm, x.squared_norm[n]);
    copy<kDirection>(value_bound, x.value_bound[n]);
    copy<kDirection>(mean_square, x.mean_square[n]);
    copy<kDirection>(unsettled, x.unsettled[n]);
  }

  // After a plan, from the largest V at a next state that was seen, and the squared residuals.
  INLINE void estimate(Real highest, Real squares, Real surcharge) {
    if (!(paid.total() > 0)) return;
    highest += kBoundInertia * greatest(Real(0), value_bound - highest);
    value_bound = least(highest, paid.total() + paid.time() * surcharge);
    mean_square = squares / paid.time();
  }
};

// A `Number` is a Real, or a Pack of them for several seeds.
template <class Number>
struct PlanSizes {
  static constexpr Real kVarianceShare = 0.3, kFreeShare = 1e-3, kRidgeGrowth = 10;
  static constexpr Real kSquaresFactor = 5, kLumpinessFactor = 32;

  Number regularizer, bound, sigma, spread;
  Bonus<Number> bonus;

  // `of(function)` is that function of the `Plans` of each seed.
  template <class Of>
  INLINE PlanSizes(Of of, Real dim) {
    const Number zero = {}, one = zero + 1;
    const Number episodes = of([](const Plans& x) { return x.paid.episodes; });
    const Number so_far = of([](const Plans& x) { return x.paid.episode_steps; });
    const Number time = of([](const Plans& x) { return x.paid.time(); });
    const Number paid = of([](const Plans& x) { return x.paid.total(); });
    const Number paid_squares = of([](const Plans& x) { return x.paid.overall.value[1]; });
    const Number least_cost = of([](const Plans& x) { return x.paid.least_cost; });
    const Number last_bound = of([](const Plans& x) { return x.value_bound; });

    const Number maturity = least(episodes / (dim * dim), one);
    regularizer = of([](const Plans& x) { return x.regularizer; }) *
                  (1 + (kRidgeGrowth - 1) * maturity * maturity) *
                  or_one(of([](const Plans& x) { return x.squared_norm; }));
    const Number per_episode = paid / (episodes + 1), total = or_one(paid);
    const Number unit =
        or_one(least(of([](const Plans& x) { return x.paid.largest_cost; }), per_episode));
    bound = greatest(unit, last_bound);
    const Number lumpiness = least((episodes + 1) * (paid_squares / total) / total, one);
    const Number age = episodes * (1 + kLumpinessFactor * lumpiness);
    const Number phase = least(root(age + so_far / dim) / dim, one);
    const Number episode_cost = greatest(last_bound, per_episode);
    const Number most = kSquaresFactor * root(episodes) / dim * paid_squares;
    const Number floor =
        kVarianceShare * phase * least(episode_cost * episode_cost * episodes, most) / time;
    const Number variance = greatest(of([](const Plans& x) { return x.mean_square; }), floor);
    sigma = root(variance + bound * bound / time);
    const Number scale = of([](const Plans& x) { return x.bonus_scale; }) * phase;
    spread = scale * of([](const Plans& x) { return x.noise_factor; }) * sigma;
    const Number linear =
        spread * root(of([](const Plans& x) { return std::log(Real(kE - 1) + x.paid.time()); }));
    const Number for_free_loops = least_cost <= kFreeShare * unit ? 2 * linear / root(time) : zero;
    bonus = {linear, scale * of([](const Plans& x) { return x.range_factor; }) * bound,
             greatest(zero, unit / root(time) - least_cost) + for_free_loops};
  }
};

}  // namespace jaxssp

// The search for the set's most optimistic point. See `agents/_horizon_free/_optimistic_search.py`.
#pragma once

#include "confidence_set.h"

namespace jaxssp {

// A `Number` is a Real, or a Pack of them for several starts.
template <class Number>
struct Candidate {
  Vector<Number> weights;
  Number value, violation;

  INLINE auto beats(const Candidate& other) const {
    const auto inside = (violation <= 0) & (other.violation <= 0);
    return inside ? value < other.value : violation < other.violation;
  }
};

template <class Number>
INLINE Vector<Number> unit_vector(const Vector<Number>& x) {
  const Number scale = 1 / root(dot(x, x) + Real(1e-30));
  return vector_of([&](int i) { return x[i] * scale; });
}

// basis · x, which takes a gradient into a frame.
template <class Number>
INLINE Vector<Number> into(const Vector<Vector<Number>>& basis, const Vector<Number>& x) {
  Vector<Number> y;
  for (int i = 0; i < D; i++) y[i] = dot(basis[i], x);
  return y;
}

// origin + basisᵀ · x, which takes a move out of one.
template <class Number>
INLINE Vector<Number> moved(Vector<Number> origin, const Vector<Vector<Number>>& basis,
                            const Vector<Number>& x) {
  for (int k = 0; k < D; k++) {
    UNROLL for (int i = 0; i < D; i++)
      origin[i] += x[k] * basis[k][i];
  }
  return origin;
}

// `frame` is the one at w = 0.
INLINE Vector<Real> centre_of(const ConfidenceSet& omega, Frame frame) {
  constexpr int kLeastSteps = 5, kMostSteps = 2 * D - 1 > kLeastSteps ? 2 * D - 1 : kLeastSteps;
  Vector<Real> w = {};
  for (int steps = 1;; steps++) {
    w = moved(w, frame.basis, frame.move);
    const bool is_centred = steps >= kLeastSteps && dot(frame.move, frame.move) < Real(1e-4);
    if (is_centred || steps == kMostSteps) break;
    frame = omega.frame_at(w);
  }
  return vector_of([&](int i) { return std::isnan(w[i]) ? 0 : w[i]; });
}

// Runs Adam from each lane's origin. Lane n is start `first` + n.
APART Candidate<Pack> descend(const ConfidenceSet& omega, const Actions& here, int first,
                              const Points& origins, const Vector<Points>& bases, int steps) {
  constexpr Real kPenalty = 4, kMargin = 0.01, kFirstRate = 0.3, kLastRate = 0.02;
  constexpr Real kMomentum = 0.7, kMemory = 0.99;
  const Pack own_action = each_lane([&](int lane) { return Real(first + lane); });
  const Real slowing = std::pow(kLastRate / kFirstRate, Real(1) / steps);
  Candidate<Pack> best = {origins, all(kInfinity), all(kInfinity)};
  Points offsets = {}, means = {}, squares = {};
  Real rate = kFirstRate, mean_bias = 1, square_bias = 1;
  for (int step = 0; step < steps; step++, rate *= slowing) {
    const Points w = moved(origins, bases, offsets);
    Pack value = all(kInfinity);
    Points objective = {};
    for (int a = 0; a < A; a++) {
      const Vector<Real> phi = here[a];
      const Pack q = here.has(a) ? dot(phi, w) : all(kInfinity);
      const auto is_objective = (own_action == Real(a)) | ((own_action >= A) & (q < value));
      UNROLL for (int i = 0; i < D; i++)
        objective[i] = is_objective ? all(phi[i]) : objective[i];
      value = least(q, value);
    }
    const Tightest tight = omega.tightest(w);
    const Pack norm_ratio = root(dot(w, w)) / omega.radius;
    const Pack violation = greatest(norm_ratio, tight.ratio) + (norm_ratio - norm_ratio) - 1;
    const auto is_better = Candidate<Pack>{w, value, violation}.beats(best);
    best = {vector_of([&](int i) { return is_better ? w[i] : best.weights[i]; }),
            is_better ? value : best.value, is_better ? violation : best.violation};
    if (step + 1 == steps) break;

    const Points outward = unit_vector(w), of_ratio = omega.ratio_gradient(w, tight);
    const Points barrier =
        into(bases, vector_of([&](int i) {
               return norm_ratio > tight.ratio ? outward[i] / omega.radius : of_ratio[i];
             }));
    const Points downhill = unit_vector(into(bases, objective));
    mean_bias *= kMomentum, square_bias *= kMemory;
    for (int i = 0; i < D; i++) {
      const Pack gradient = downhill[i] + (violation > -kMargin ? kPenalty * barrier[i] : Pack{});
      means[i] = kMomentum * means[i] + (1 - kMomentum) * gradient;
      squares[i] = kMemory * squares[i] + (1 - kMemory) * gradient * gradient;
      const Pack size = root(squares[i] * (1 / (1 - square_bias))) + Real(1e-8);
      offsets[i] -= rate / (1 - mean_bias) * means[i] / size;
    }
  }
  return best;
}

APART Candidate<Real> search(const ConfidenceSet& omega, const Actions& here,
                             const Vector<Real>& previous, int steps) {
  const Frame ridge = omega.frame_at({});
  const Vector<Real> centre = centre_of(omega, ridge);
  Vector<Real> widest = {};
  each_known(omega.history, here, [&](const Vector<Real>& phi) {
    const Vector<Real> whitened = into(ridge.basis, phi);
    if (dot(whitened, whitened) > dot(widest, widest)) widest = whitened;
  });
  const auto origin_of = [&](int start) {
    if (start > A) return start == A + 1 ? Vector<Real>{} : previous;
    const Vector<Real> toward = unit_vector(start < A ? into(ridge.basis, here[start]) : widest);
    return moved(centre, ridge.basis, vector_of([&](int i) { return -toward[i]; }));
  };

  Candidate<Real> best = {};
  for (int first = 0; first < kStarts; first += kPoints) {
    const int count = least(kStarts - first, int(kPoints));
    Points origins = {};
    Vector<Points> bases = {};
    for (int lane = 0; lane < count; lane++) {
      const Vector<Real> origin = origin_of(first + lane);
      const Matrix basis = first + lane == A + 1 ? ridge.basis : omega.frame_at(origin).basis;
      for (int i = 0; i < D; i++) {
        set_lane(origins[i], lane, origin[i]);
        for (int j = 0; j < D; j++) set_lane(bases[i][j], lane, basis[i][j]);
      }
    }
    const Candidate<Pack> found = descend(omega, here, first, origins, bases, steps);
    for (int lane = 0; lane < count; lane++) {
      const Candidate<Real> own = {vector_of([&](int i) { return at(found.weights[i], lane); }),
                                   at(found.value, lane), at(found.violation, lane)};
      if (first + lane == 0 || own.beats(best)) best = own;
    }
  }
  return best;
}

}  // namespace jaxssp

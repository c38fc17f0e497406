// The directions in which the horizon-free algorithm tests its set. See `choose_directions`.
#pragma once

#include "kept_steps.h"

namespace jaxssp {

constexpr int kLenders = JAXSSP_PAIRS, kUnscaled = kLenders + 2 * D + 1;
constexpr int kDirections = 3 * kUnscaled;

// A number for each direction. Those that fill the last Pack are 0, and test nothing.
using ByDirection = Real[kPadded<kDirections>];

using Matrix = Vector<Vector<Real>>;

INLINE Pack as_test(Pack projection) { return least(greatest(projection, all(-1)), all(1)); }

struct Directions {
  ByDirection entries[D];

  // φᵀu, for the Pack of directions from `first` on.
  INLINE Pack project(const Vector<Real>& phi, int first) const {
    Pack sum = phi[0] * load(entries[0] + first);
    UNROLL for (int i = 1; i < D; i++)
      sum = multiply_add(all(phi[i]), load(entries[i] + first), sum);
    return sum;
  }

  // Adds `weight` · x φᵀu to a sum for each direction.
  INLINE void add_information(const Vector<Real>& phi, Real weight, ByDirection& values,
                              ByDirection& remainders) const {
    for (int u = 0; u < kDirections; u += kLanes) {
      const Pack projection = project(phi, u);
      Pack value = load(values + u), remainder = load(remainders + u);
      add_owed(weight * as_test(projection) * projection + remainder, value, remainder);
      store(values + u, value);
      store(remainders + u, remainder);
    }
  }
};

INLINE Real largest_entry(const Vector<Real>& x) {
  Real largest = 0;
  for (int i = 0; i < D; i++) largest = greatest(std::abs(x[i]), largest);
  return largest;
}

// Makes a symmetric matrix diagonal by Jacobi's rotations. The rows of `basis` are its
// eigenvectors.
INLINE void diagonalize(Matrix& m, Matrix& basis) {
  const auto rotate = [](Real& x, Real& y, Real cosine, Real sine) {
    const Real old = x;
    x = cosine * old - sine * y, y = sine * old + cosine * y;
  };
  basis = {};
  for (int i = 0; i < D; i++) basis[i][i] = 1;
  for (int sweep = 0, rotations = 1; rotations && sweep < 32; sweep++) {
    rotations = 0;
    for (int p = 0; p < D; p++) {
      for (int q = p + 1; q < D; q++) {
        if (!(std::abs(m[p][q]) > kEpsilon * root(std::abs(m[p][p] * m[q][q])))) continue;
        const Real cotangent = (m[q][q] - m[p][p]) / (2 * m[p][q]);
        const Real tangent =
            1 / (cotangent + std::copysign(root(cotangent * cotangent + 1), cotangent));
        const Real cosine = 1 / root(tangent * tangent + 1), sine = tangent * cosine;
        for (int k = 0; k < D; k++) rotate(m[k][p], m[k][q], cosine, sine);
        for (int k = 0; k < D; k++) rotate(m[p][k], m[q][k], cosine, sine);
        for (int k = 0; k < D; k++) rotate(basis[p][k], basis[q][k], cosine, sine);
        m[p][q] = m[q][p] = 0;
        rotations++;
      }
    }
  }
}

// The features of the history, and of `here` too if the history may lack them.
template <class Visit>
INLINE void each_known(const History& history, const Actions& here, Visit visit) {
  for (int a = 0; a < A && !History::kKnowsAllFeatures; a++) visit(here[a]);
  history.each_known(visit);
}

// Returns the number of steps.
APART Real choose_directions(const History& history, const Actions& here, Directions& chosen) {
  Sums<D * D + D + 1> sums = {};  // Σ φφᵀ, Σ φ and Σ 1
  for (int n = 0; n < history.rows; n++) {
    const auto [phi, visits, cost] = history.row(n);
    for (int i = 0; i < D; i++) {
      for (int j = 0; j < D; j++) sums.add(i * D + j, phi[i] * phi[j], visits);
      sums.add(D * D + i, phi[i], visits);
    }
    sums.add(D * D + D, visits);
  }
  Real size = 0;
  each_known(history, here,
             [&](const Vector<Real>& x) { size = greatest(largest_entry(x), size); });
  Matrix gram, basis;
  for (int i = 0; i < D; i++) {
    for (int j = 0; j < D; j++) gram[i][j] = sums.value[i * D + j];
    gram[i][i] += Real(0x1p-10) * size * size * (i + 1) / D;
  }
  diagonalize(gram, basis);

  chosen = {};
  for (int n = 0; n <= kLenders; n++) {
    const Vector<Real> target = n < kLenders
                                    ? history.lender(n, kLenders)
                                    : vector_of([&](int i) { return sums.value[D * D + i]; });
    for (int k = 0; k < D; k++) {
      const Real along = dot(target, basis[k]) / (greatest(gram[k][k], Real(0)) + 1);
      for (int i = 0; i < D; i++) chosen.entries[i][n] += along * basis[k][i];
    }
  }
  for (int k = 0; k < D; k++) {
    int rank = 0, leading = 0;
    for (int j = 0; j < D; j++) {
      rank += gram[j][j] < gram[k][k] || (gram[j][j] == gram[k][k] && j < k);
      if (std::abs(basis[k][j]) > std::abs(basis[k][leading])) leading = j;
    }
    const Real sign = basis[k][leading] < 0 ? -1 : 1;
    for (int i = 0; i < D; i++) chosen.entries[i][kLenders + 1 + rank] = sign * basis[k][i];
    chosen.entries[k][kLenders + 1 + D + k] = 1;
  }

  ByDirection reach = {};
  each_known(history, here, [&](const Vector<Real>& phi) {
    for (int u = 0; u < kUnscaled; u += kLanes) {
      store(reach + u, greatest(magnitude(chosen.project(phi, u)), load(reach + u)));
    }
  });
  for (int u = 0; u < kUnscaled; u++) {
    const Real typical =
        size * largest_entry(vector_of([&](int i) { return chosen.entries[i][u]; }));
    const Real unseen = History::kKnowsAllFeatures ? 0 : 1 / or_one(typical);
    const Real scale = reach[u] > Real(1e-5) * typical ? 1 / reach[u] : unseen;
    for (ByDirection& entries : chosen.entries) {
      entries[u] *= scale;
      entries[kUnscaled + u] = 4 * entries[u];
      entries[2 * kUnscaled + u] = 16 * entries[u];
    }
  }
  return sums.value[D * D + D];
}

}  // namespace jaxssp

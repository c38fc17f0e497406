// The horizon-free algorithm's set. See `agents/_horizon_free/_confidence_set.py`.
//
// The lanes of a Pack are several points w, but in the sums over the history, which take most of
// the time, they are directions.
#pragma once

#include "directions.h"

namespace jaxssp {

constexpr int kStarts = A + 3;
constexpr int kPoints = kStarts < kLanes ? kStarts : kLanes;  // The lanes that are in use.

// The constraint that is nearest to being broken, at each point.
struct Tightest {
  Pack ratio, total, root, allowed;
  Points direction;
};

// See `_local_frame`.
struct Frame {
  Matrix basis;
  Vector<Real> move;
};

struct ConfidenceSet {
  static constexpr int kBlock = 32;  // The rows that are summed at a time.

  // What a plan works in.
  struct Room {
    Real tests[kBlock][kPadded<kDirections> + kLanes];  // x, and room for a last store.
    ByDirection totals[kPoints], squares[kPoints];      // Σ x e and Σ x²e²
    ByDirection slopes[D + 1];                          // Σ x ∂e/∂w, and Σ x e again.
    Pack residuals[kBlock], residual_squares[kBlock];   // Of a row's visits, summed.
    Real residual_slopes[kBlock][D + 1];
  };

  const History& history;
  const Directions& directions;
  Room& room;
  Real unit, floor;
  Real bound = 0, iota = 0, radius = 0;
  mutable int tested = -1;  // The first row of the block that `room.tests` holds.

  // Calls visit(count, e, successor) for each outcome of a row.
  template <class At, class Visit>
  INLINE void each_residual(int n, const Row& row, const At& w, Visit visit) const {
    const Pack surplus = dot(row.features, w) - greatest(row.cost, floor) / unit;
    history.each_outcome(n, w, bound, [&](Real count, const Successor& next) {
      visit(count, surplus - next.value, next);
    });
  }

  APART void test_block(int first, int rows) const {
    if (tested == first) return;
    tested = first;
    for (int n = 0; n < rows; n++) {
      const Vector<Real>& phi = history.row(first + n).features;
      Pack projections[kPadded<kUnscaled> / kLanes] = {};
      UNROLL for (int i = 0; i < D; i++) {
        UNROLL for (int u = 0; u < kUnscaled; u += kLanes) {
          Pack& sum = projections[u / kLanes];
          sum = multiply_add(all(phi[i]), load(directions.entries[i] + u), sum);
        }
      }
      // What a scale's last Pack spills, the next store covers.
      UNROLL for (int scale = 0; scale < 3; scale++) {
        UNROLL for (int u = 0; u < kUnscaled; u += kLanes) {
          const Pack projection = Real(1 << 2 * scale) * projections[u / kLanes];
          store(room.tests[n] + scale * kUnscaled + u, as_test(projection));
        }
      }
      store(room.tests[n] + kDirections, Pack{});
    }
  }

  // sums[k] += Σ x^power · factor(n, k), over the rows n of the block.
  template <int kCount, int kPower, class Factor>
  INLINE void add_block(int rows, ByDirection* sums, Factor factor) const {
    for (int u = 0; u < kDirections; u += kLanes) {
      Pack own[kCount] = {};
      for (int n = 0; n < rows; n++) {
        const Pack x = load(room.tests[n] + u), power = kPower == 1 ? x : x * x;
        UNROLL for (int k = 0; k < kCount; k++)
          own[k] = multiply_add(power, all(factor(n, k)), own[k]);
      }
      UNROLL for (int k = 0; k < kCount; k++)
        store(sums[k] + u, load(sums[k] + u) + own[k]);
    }
  }

  // Fills `squares`, and `totals` for `Points` or `slopes` for `OnePoint`.
  template <class At>
  APART void sum_up(const At& w) const {
    constexpr bool kSlopes = std::is_same_v<At, OnePoint>;
    constexpr int kSquares = kSlopes ? 1 : kPoints, kTotals = kSlopes ? D + 1 : kPoints;
    ByDirection* const totals = kSlopes ? room.slopes : room.totals;
    memset(totals, 0, kTotals * sizeof(ByDirection));
    memset(room.squares, 0, kSquares * sizeof(ByDirection));
    history.move_to(w, bound);
    for (int first = 0; first < history.rows; first += kBlock) {
      const int rows = least(history.rows - first, int(kBlock));
      test_block(first, rows);
      for (int n = 0; n < rows; n++) {
        const Row& row = history.row(first + n);
        Pack sum = {}, squares = {};
        Vector<Real> onward = {};
        each_residual(first + n, row, w, [&](Real count, Pack e, const Successor& next) {
          sum += count * e;
          squares = multiply_add(count * e, e, squares);
          UNROLL for (int i = 0; i < D; i++)
            onward[i] += count * next.first_slope[i];
        });
        room.residuals[n] = sum, room.residual_squares[n] = squares;
        if constexpr (kSlopes) {
          UNROLL for (int i = 0; i < D; i++)
            room.residual_slopes[n][i] = row.visits * row.features[i] - onward[i];
          room.residual_slopes[n][D] = at(sum, 0);
        }
      }
      add_block<kTotals, 1>(rows, totals, [&](int n, int k) {
        return kSlopes ? room.residual_slopes[n][k] : at(room.residuals[n], k);
      });
      add_block<kSquares, 2>(rows, room.squares,
                             [&](int n, int k) { return at(room.residual_squares[n], k); });
    }
  }

  INLINE Pack allowed(int point, int first) const {
    return root(iota * load(room.squares[point] + first)) + bound * iota;
  }

  // Its ratio is NaN unless all are finite.
  APART Tightest tightest(const Points& w) const {
    sum_up(w);
    Tightest found = {};
    for (int point = 0; point < kPoints; point++) {
      Pack highest = {}, where = {}, zero_if_finite = {};
      for (int u = 0; u < kDirections; u += kLanes) {
        const Pack ratio = magnitude(load(room.totals[point] + u)) / allowed(point, u);
        where = ratio > highest ? all(u) : where;
        highest = greatest(ratio, highest);
        zero_if_finite += ratio - ratio;
      }
      const Real worst = -least_of_lanes(-highest);
      where += each_lane([](int lane) { return Real(lane); });
      const int u = int(least_of_lanes(highest == worst ? where : all(kDirections - 1)));
      set_lane(found.ratio, point, worst + sum_of_lanes(zero_if_finite));
      set_lane(found.total, point, room.totals[point][u]);
      set_lane(found.root, point, room.squares[point][u]);
      for (int i = 0; i < D; i++) set_lane(found.direction[i], point, directions.entries[i][u]);
    }
    found.root = root(iota * found.root);
    found.allowed = found.root + bound * iota;
    return found;
  }

  // The gradient of the ratio that `tightest` has just found at these points.
  APART Points ratio_gradient(const Points& w, const Tightest& tight) const {
    const Pack sign = tight.total > 0 ? all(1) : tight.total < 0 ? all(-1) : Pack{};
    const Pack linear = sign / tight.allowed;
    const Pack quadratic = -iota * magnitude(tight.total) /
                           (tight.allowed * tight.allowed * greatest(tight.root, all(1e-6)));
    Points gradient = {};
    for (int first = 0; first < history.rows; first += kBlock) {
      Points own = {};
      for (int n = first; n < least(history.rows, first + kBlock); n++) {
        const Row& row = history.row(n);
        const Pack x = as_test(dot(row.features, tight.direction));
        const Pack constant = linear * x, by_residual = quadratic * x * x;
        Pack factors = {};
        Points onward = {};
        each_residual(n, row, w, [&](Real count, Pack e, const Successor& next) {
          const Pack factor = count * multiply_add(by_residual, e, constant);
          factors += factor;
          UNROLL for (int i = 0; i < D; i++)
            onward[i] = multiply_add(factor, next.slope[i], onward[i]);
        });
        UNROLL for (int i = 0; i < D; i++)
          own[i] += factors * row.features[i] - onward[i];
      }
      UNROLL for (int i = 0; i < D; i++)
        gradient[i] += own[i];
    }
    return gradient;
  }

  APART Frame frame_at(const Vector<Real>& w) const {
    sum_up(OnePoint{w});
    for (int u = 0; u < kDirections; u += kLanes) {
      const Pack scale = 1 / allowed(0, u);
      for (ByDirection& slopes : room.slopes) store(slopes + u, scale * load(slopes + u));
    }
    const auto product = [&](int i, int j) {
      Pack sum = {};
      for (int u = 0; u < kDirections; u += kLanes) {
        sum = multiply_add(load(room.slopes[i] + u), load(room.slopes[j] + u), sum);
      }
      return Real(D) / kDirections * sum_of_lanes(sum);
    };
    Matrix factor;  // The metric, and then its Cholesky factor.
    Vector<Real> pull;
    Real trace = 0;
    for (int i = 0; i < D; i++) {
      for (int j = 0; j <= i; j++) factor[i][j] = product(i, j);
      pull[i] = product(i, D);
      trace += factor[i][i];
    }
    Frame frame = {};
    for (int i = 0; i < D; i++) {
      factor[i][i] += 1 / (radius * radius) + 16 * kEpsilon * trace;
      for (int j = 0; j <= i; j++) {
        Real sum = factor[i][j];
        for (int k = 0; k < j; k++) sum -= factor[i][k] * factor[j][k];
        if (j == i) frame.basis[i][i] = 1 / root(sum);
        factor[i][j] = sum * frame.basis[j][j];
      }
      for (int j = 0; j < i; j++) {
        Real sum = 0;
        for (int k = j; k < i; k++) sum -= factor[i][k] * frame.basis[k][j];
        frame.basis[i][j] = sum * frame.basis[i][i];
      }
      frame.move[i] = -dot(frame.basis[i], pull);
    }
    return frame;
  }
};

}  // namespace jaxssp

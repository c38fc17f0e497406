// The fixed point w = G(w), by safeguarded Newton steps or by plain backups.
// See `agents/blocks/_fixed_point.py`.
#pragma once

#include "ridge.h"

namespace jaxssp {

constexpr Real kSettled = 32 * kEpsilon;
constexpr int kMaxPasses = 32, kPlainBackups = 4;
constexpr int kFullStep = 0, kQuarterStep = 1;  // Later stages are the plain backups.

enum class Norm { kLargestEntry, kOfRegression };  // ‖x‖∞, or ‖x‖_Λ

// Sets the first D columns to I − J, where J = Σ gain[s] pinned[s]ᵀ.
PHASE void identity_less_jacobian(const Group& group, Pack (&system)[D][D + 1]) {
  constexpr int kRows = D % 2 == 0 && D <= 12 ? 2 : 1;  // As many as the registers hold.
  for (int first = 0; first < D; first += kRows) {
    Pack sums[kRows][D] = {};
    for (int s = 0; s < S; s++) {
      UNROLL for (int j = 0; j < D; j++) {
        const Pack slope = group.tables.pinned[s][j];
        UNROLL for (int i = 0; i < kRows; i++) {
          sums[i][j] = multiply_add(group.regression.gain[s][first + i], slope, sums[i][j]);
        }
      }
    }
    UNROLL for (int i = 0; i < kRows; i++) {
      UNROLL for (int j = 0; j < D; j++)
        system[first + i][j] = Real(first + i == j) - sums[i][j];
    }
  }
}

// Replaces the last column with the solution, by elimination with partial pivoting.
PHASE void eliminate(Pack (&system)[D][D + 1]) {
  UNROLL_ON_GPU for (int k = 0; k < D; k++) {
    UNROLL_ON_GPU for (int i = k + 1; i < D; i++) {
      const Whole larger = magnitude(system[i][k]) > magnitude(system[k][k]);
      if (!any(larger)) continue;
      UNROLL_ON_GPU for (int j = k; j <= D; j++) {
        const Pack upper = system[k][j], lower = system[i][j];
        system[k][j] = larger ? lower : upper;
        system[i][j] = larger ? upper : lower;
      }
    }
    const Pack scale = 1 / system[k][k];
    UNROLL_ON_GPU for (int j = k + 1; j <= D; j++)
      system[k][j] *= scale;
    UNROLL_ON_GPU for (int i = k + 1; i < D; i++) {
      UNROLL_ON_GPU for (int j = k + 1; j <= D; j++) {
        system[i][j] = multiply_add(-system[i][k], system[k][j], system[i][j]);
      }
    }
  }
  UNROLL_ON_GPU for (int k = D - 1; k > 0; k--) {
    UNROLL_ON_GPU for (int i = 0; i < k; i++) {
      system[i][D] = multiply_add(-system[i][k], system[k][D], system[i][D]);
    }
  }
}

// Starts from each seed's last plan, and stores the point that it reaches as the first layer.
// Returns the lanes in which that is not the fixed point.
template <Norm kNorm, int kTrustedSteps>
PHASE Whole newton(const Group& group, Whole planning, Pack ceiling, Pack tolerance) {
  const auto norm = [&](auto x) {
    return kNorm == Norm::kOfRegression ? root(squared_distance(group, x)) : max_norm(x);
  };
  Pack trial[D], point[D], image[D], residual = all(kInfinity);
  first_layers(group, trial);
  UNROLL for (int i = 0; i < D; i++)
    point[i] = image[i] = trial[i];
  Whole searching = planning, stage = Whole{} + kFullStep;
  for (int pass = 0; pass < kMaxPasses; pass++) {
    Pack found[D];
    linearize(group, ceiling, trial, found);
    const Pack error = norm([&](int i) { return found[i] - trial[i]; });
    const Pack to_beat = pass <= kTrustedSteps ? all(kInfinity) : residual;
    const Whole accepted = searching && (error < to_beat || stage > kQuarterStep);
    residual = accepted ? error : residual;
    UNROLL for (int i = 0; i < D; i++) {
      point[i] = accepted ? trial[i] : point[i];
      image[i] = accepted ? found[i] : image[i];
    }
    const Pack size = norm([&](int i) { return image[i]; });
    searching = searching && !(residual <= greatest(tolerance, kSettled * size));
    if (!any(searching)) break;

    const Whole steps_anew =
        stage <= kQuarterStep ? accepted : Whole(stage == kQuarterStep + kPlainBackups);
    stage = steps_anew ? Whole{} + kFullStep : stage + 1;
    Pack system[D][D + 1];
    identity_less_jacobian(group, system);
    UNROLL for (int i = 0; i < D; i++)
      system[i][D] = image[i] - point[i];
    eliminate(system);
    UNROLL for (int i = 0; i < D; i++) {
      const Pack quarter = point[i] + (trial[i] - point[i]) / 4;
      trial[i] = steps_anew ? point[i] + system[i][D] : stage == kQuarterStep ? quarter : image[i];
    }
  }
  UNROLL for (int i = 0; i < D; i++)
    store_if(planning, group.layers[0][i], image[i]);
  return searching;
}

// Likewise by plain backups, in the regression's norm, from the plan's only layer.
template <int kLimit>
PHASE Whole value_iteration(const Group& group, Whole planning, Pack ceiling, Pack tolerance) {
  Pack point[D];
  UNROLL for (int i = 0; i < D; i++)
    point[i] = group.layers[0][i];
  Whole searching = planning;
  for (int pass = 0; pass < kLimit && any(searching); pass++) {
    Pack image[D];
    weights_for(group, [&](int s) { return clip(least_q(group, s, point), ceiling); }, image);
    const Pack error = root(squared_distance(group, [&](int i) { return image[i] - point[i]; }));
    const Pack size = root(squared_distance(group, [&](int i) { return image[i]; }));
    UNROLL for (int i = 0; i < D; i++)
      point[i] = searching ? image[i] : point[i];
    searching = searching && !(error <= greatest(tolerance, kSettled * size));
  }
  UNROLL for (int i = 0; i < D; i++)
    store_if(planning, group.layers[0][i], point[i]);
  return searching;
}

}  // namespace jaxssp

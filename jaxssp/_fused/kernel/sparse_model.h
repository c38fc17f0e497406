// Replay's weights of sparse features, and its estimates from them. See
// `agents/_replay/_models.py`.
#pragma once

#include "outlook.h"
#include "team.h"

namespace jaxssp {

constexpr int M = JAXSSP_ACTIVE;         // The features that a state has.
constexpr bool kBinary = JAXSSP_BINARY;  // They all have one value.

// The features and the masks of some states.
struct Sight {
  int32_t* indices;
  Real* values;  // Null if binary.
  bool* mask;

  void find(const Branch& rows) {
    rows.find(kBinary ? "features" : "features[0]", indices);
    rows.find("features[1]", values, !kBinary);
    rows.find("mask", mask);
  }

  INLINE Sight row(int64_t n) const {
    return {indices + n * M, kBinary ? nullptr : values + n * M, mask + n * A};
  }

  INLINE void set(const Sight& other) const {
    for (int i = 0; i < M; i++) indices[i] = other.indices[i];
    for (int i = 0; i < M && !kBinary; i++) values[i] = other.values[i];
    for (int a = 0; a < A; a++) mask[a] = other.mask[a];
  }
};

// How much a step counts for each feature of a row: 1 for the largest.
struct Presence {
  const Real* values;
  Real largest = 0;

  INLINE explicit Presence(const Sight& row) : values(row.values) {
    if (!kBinary)
      for (int i = 0; i < M; i++) largest = greatest(std::abs(values[i]), largest);
  }

  INLINE Real operator[](int i) const {
    const Real share = kBinary ? 1 : values[i] / or_one(largest);
    return share * share;
  }
};

// A weight, and its tallies divided by 1 + n: all that an estimate reads, in one place.
template <class Number>
struct alignas(16) alignas(Number) Line {
  Number weight, novelty, costs, squares;
};

// See `_outlook.Estimates` and `Outlook.q_values`.
template <class Number>
struct Values {
  Number plain[A], hopeful[A], novelty[A], variance[A];

  // `line(a)` is the sum over a state's features, and `is_allowed(a)` its mask.
  template <class LineOf, class Mask>
  INLINE Values(const Outlook& outlook, LineOf line, Mask is_allowed) {
    const Number zero = {}, infinity = zero + kInfinity;
    Number lowest = infinity;
    UNROLL for (int a = 0; a < A; a++)
      lowest = least(is_allowed(a) ? line(a).weight : infinity, lowest);
    UNROLL for (int a = 0; a < A; a++) {
      const auto [widened, tries, costs, squares] = line(a);
      novelty[a] = least(tries, zero + 1);
      variance[a] = greatest(squares, zero);
      plain[a] = widened - outlook.gap_share * (widened - lowest);
      const Number cost = greatest(costs, zero) / greatest(1 - novelty[a], zero + Real(1e-3));
      const Number onward = greatest(plain[a] - cost, zero);
      const Number bonus = outlook.bonus(novelty[a], cost, onward, variance[a]);
      hopeful[a] = is_allowed(a) ? plain[a] - bonus : infinity;
    }
  }
};

// One seed's. Its arrays but the tallies have a spare place, d, for changes that are left out.
struct Model {
  Line<Real>* lines;
  uint32_t* replays;
  Real* tallies;
  int dim;

  static size_t bytes(size_t dim) {
    return (dim + 1) * (sizeof(Line<Real>) + sizeof(uint32_t)) + sizeof(Pack);
  }

  INLINE Model(char* room, Real* tallies, int dim)
      : lines(reinterpret_cast<Line<Real>*>(room)),
        replays(reinterpret_cast<uint32_t*>(lines + dim + 1)),
        tallies(tallies),
        dim(dim) {}

  INLINE void refresh_line(int place) const {
    const Real* sums = tallies + 3 * place;
    const Real share = 1 / (1 + sums[0]);
    Line<Real>& line = lines[place];
    line.novelty = share, line.costs = share * sums[1], line.squares = share * sums[2];
  }

  // See `sparse_estimates`. The weights are NaN if an index is out of range.
  INLINE void sum_lines(const Sight& row, Line<Real> (&sums)[A]) const {
    constexpr int kNumbers = kPadded<4 * A>;  // The last Pack may reach into the next feature.
    const auto factors = [](int first, Real of_weight, Real of_tallies) {
      const Whole is_weight = each_lane<Whole>([&](int lane) { return (first + lane) % 4 == 0; });
      return is_weight ? all(of_weight) : all(of_tallies);
    };
    const Presence presence(row);
    const uint32_t features = dim / A;
    Pack packs[kNumbers / kLanes] = {};
    Real total = 0;
    uint32_t highest = 0, firsts[M];
    for (int i = 0; i < M; i++) {
      highest = greatest<uint32_t>(row.indices[i], highest);
      firsts[i] = least<uint32_t>(row.indices[i], features - 1) * A;
    }
    UNROLL for (int i = 0; i < M; i++) {
      const Real* numbers = &lines[firsts[i]].weight;
      total += presence[i];
      UNROLL for (int n = 0; n < kNumbers; n += kLanes) {
        const Pack pack = load(static_cast<const Real*>(__builtin_assume_aligned(numbers, 16)) + n);
        packs[n / kLanes] += kBinary ? pack : pack * factors(n, presence.values[i], presence[i]);
      }
    }
    const Real share = 1 / or_one(total), value = highest >= features ? NAN : kBinary ? share : 1;
    UNROLL for (int n = 0; n < kNumbers; n += kLanes)
      packs[n / kLanes] *= factors(n, value, share);
    memcpy(sums, packs, sizeof sums);
  }
};

}  // namespace jaxssp

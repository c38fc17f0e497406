// The threads that work on one seed. On a CPU that is one thread, and on a GPU it may be a warp.
//
// Each member runs the same code on its own copy of the seed's scalars. Only `each` and `alone`
// divide the work, and only inside them may a member change an array.
#pragma once

#include <cstring>

#include "lanes.h"

namespace jaxssp {

struct OneThread {
  static constexpr int kSize = 1;

  template <class Visit>
  static INLINE void each(int count, Visit visit) {
    UNROLL_FEW for (int i = 0; i < count; i++)
      visit(i);
  }

  template <class Work>
  static INLINE void alone(Work work) {
    work();
  }

  template <class Number>
  static INLINE void add(Number& place, Number term) {
    place += term;
  }

  static INLINE bool any(bool vote) { return vote; }

  // Merges term(0), ..., term(count − 1) into 0.
  template <class Number, class Term, class Merge>
  static INLINE Number fold(int count, Term term, Merge merge) {
    Number merged = 0;
    for (int i = 0; i < count; i++) merged = merge(merged, Number(term(i)));
    return merged;
  }
};

#ifdef __CUDACC__

struct Warp {
  static constexpr int kSize = kGroup;

  template <class Visit>
  static INLINE void each(int count, Visit visit) {
    __syncwarp();
    for (int i = threadIdx.x; i < count; i += kSize) visit(i);
    __syncwarp();
  }

  template <class Work>
  static INLINE void alone(Work work) {
    each(1, [&](int) { work(); });
  }

  // The thread does not wait for the sum. Floats must be added `alone`, to keep their order.
  template <class Number>
  static INLINE void add(Number& place, Number term) {
    atomicAdd(&place, term);
  }

  static INLINE bool any(bool vote) { return jaxssp::any(vote); }

  template <class Number, class Term, class Merge>
  static INLINE Number fold(int count, Term term, Merge merge) {
    __shared__ Number parts[kSize];
    each(kSize, [&](int member) {
      const auto own = [&](int n) { return term(member + n * kSize); };
      parts[member] = OneThread::fold<Number>((count - member + kSize - 1) / kSize, own, merge);
    });
    return OneThread::fold<Number>(kSize, [&](int member) { return parts[member]; }, merge);
  }
};

#else

using Warp = OneThread;

#endif

// A Pack of the numbers from `first` on, which need not be aligned.
INLINE Pack load(const Real* first) {
  Pack pack;
  memcpy(&pack, first, sizeof pack);
  return pack;
}

INLINE void store(Real* first, Pack pack) { memcpy(first, &pack, sizeof pack); }

INLINE void set_lane(Pack& pack, int lane, Real value) {
  reinterpret_cast<Real*>(&pack)[lane] = value;
}

// Merges all the lanes of a vector, by halves.
template <class Vector, class Merge>
INLINE Real across_lanes(Vector vector, [[maybe_unused]] Merge merge) {
#ifndef __CUDACC__
  if constexpr (sizeof vector > sizeof(Real)) {
    typedef Real Half __attribute__((vector_size(sizeof vector / 2)));
    Half halves[2];
    memcpy(halves, &vector, sizeof vector);
    return across_lanes(merge(halves[0], halves[1]), merge);
  }
#endif
  return at(vector, 0);
}

INLINE Real sum_of_lanes(Pack pack) {
  return across_lanes(pack, [](auto a, auto b) { return a + b; });
}

INLINE Real least_of_lanes(Pack pack) {
  return across_lanes(pack, [](auto a, auto b) { return least(a, b); });
}

// A count, rounded up to whole Packs.
template <int kCount>
constexpr int kPadded = (kCount + kLanes - 1) / kLanes * kLanes;

}  // namespace jaxssp

// The sizes, and the lane types over which the algorithm is written once.
//
// On a CPU a thread carries a vector of seeds. On CUDA it carries one, and its warp plays the
// vector's part. The compiler fuses no multiply with an add unless told to by `fma`, so a seed
// has the same bits in any lane.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

// GCC's own names for x86's instructions. A loop over lanes compiles several times slower, and
// <immintrin.h> alone takes half a second.
#if defined(__FMA__) && !defined(__CUDACC__) && !defined(__clang__)
#if defined(__AVX512F__) && JAXSSP_FLOAT64
#define X86(name, ...) __builtin_ia32_##name##pd512_mask(__VA_ARGS__, -1, 4)
#elif defined(__AVX512F__)
#define X86(name, ...) __builtin_ia32_##name##ps512_mask(__VA_ARGS__, -1, 4)
#elif JAXSSP_FLOAT64
#define X86(name, ...) __builtin_ia32_##name##pd256(__VA_ARGS__)
#else
#define X86(name, ...) __builtin_ia32_##name##ps256(__VA_ARGS__)
#endif
#endif

namespace jaxssp {

using Real = std::conditional_t<JAXSSP_FLOAT64, double, float>;
constexpr int A = JAXSSP_ACTIONS;

constexpr double kE = 2.718281828459045, kPi = 3.141592653589793;
constexpr Real kInfinity = INFINITY;
constexpr Real kEpsilon = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;

#ifdef __CUDACC__

#define INLINE __device__ __forceinline__
#define PHASE INLINE
#define APART __device__ __attribute__((noinline))
#define UNROLL _Pragma("unroll 16")
#define UNROLL_FEW _Pragma("unroll 4")
#define UNROLL_FEW_ON_GPU _Pragma("unroll (D <= 8 ? 4 : 1)")
#define UNROLL_ON_GPU _Pragma("unroll (D <= 8 ? 8 : 1)")

constexpr int kLanes = 1;   // Seeds in a thread.
constexpr int kGroup = 32;  // Seeds that loop together.
using Pack = Real;          // A number for each lane.
using Whole = int;          // An integer, or a truth value, for each lane.

// A Pack in memory. A warp's seeds lie side by side, so that its loads coalesce.
struct Stored {
  Real warp[kGroup];
  INLINE operator Pack() const { return warp[threadIdx.x]; }
  INLINE void operator=(Pack value) { warp[threadIdx.x] = value; }
};

INLINE Real& in_lane(Stored& stored, int) { return stored.warp[threadIdx.x]; }

template <class Vector>
INLINE Vector at(Vector vector, int) {
  return vector;
}

INLINE bool any(Whole mask) { return __any_sync(~0u, mask); }

#else

#define INLINE inline __attribute__((always_inline))
#define PHASE inline __attribute__((noinline, flatten))  // Apart, the phases compile quicker.
#define APART PHASE  // Unlike a phase, it is a function of its own on a GPU too.
#define UNROLL _Pragma("GCC unroll 17")
#define UNROLL_FEW _Pragma("GCC unroll 4")
#define UNROLL_ON_GPU
#define UNROLL_FEW_ON_GPU

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

constexpr int kLanes = kVectorBytes / sizeof(Real);
constexpr int kGroup = kLanes;
using Pack = Real __attribute__((vector_size(kVectorBytes)));
using Whole = decltype(Pack{} < Pack{});
using Stored = Pack;

INLINE Real& in_lane(Stored& stored, int lane) { return reinterpret_cast<Real*>(&stored)[lane]; }

template <class Vector>
INLINE auto at(const Vector& vector, int lane) {
  return vector[lane];
}

INLINE bool any(Whole mask) {
#if defined(X86) && defined(__AVX512F__)
  using Words = int __attribute__((vector_size(64)));
  return __builtin_ia32_ptestmd512(Words(mask), Words(mask), -1);
#elif defined(X86)
  using Words = long long __attribute__((vector_size(32)));
  return !__builtin_ia32_ptestz256(Words(mask), Words(mask));
#else
  bool found = false;
  for (int lane = 0; lane < kLanes; lane++) found |= mask[lane] != 0;
  return found;
#endif
}

#endif

// The vector whose lanes are of(0), of(1), ...
template <class Vector = Pack, class Function>
INLINE Vector each_lane(Function of) {
#ifdef __CUDACC__
  return of(0);
#else
  Vector vector = {};
  for (int lane = 0; lane < kLanes; lane++) vector[lane] = of(lane);
  return vector;
#endif
}

INLINE Pack all(Real x) { return x - Pack{}; }

#if defined(X86)
INLINE Pack multiply_add(Pack a, Pack b, Pack c) { return X86(vfmadd, a, b, c); }
#ifdef __AVX512F__
INLINE Pack root(Pack x) { return X86(sqrt, x, x); }
#else
INLINE Pack root(Pack x) { return X86(sqrt, x); }
#endif
#else
INLINE Pack multiply_add(Pack a, Pack b, Pack c) {
  return each_lane([&](int lane) { return std::fma(at(a, lane), at(b, lane), at(c, lane)); });
}
INLINE Pack root(Pack x) {
  return each_lane([&](int lane) { return std::sqrt(at(x, lane)); });
}
#endif

#ifndef __CUDACC__
INLINE Real root(Real x) { return std::sqrt(x); }
#endif

// A `Number` is a Real or a Pack. If either argument is NaN, these two give the second.
template <class Number>
INLINE Number least(Number a, Number b) {
  return a < b ? a : b;
}

template <class Number>
INLINE Number greatest(Number a, Number b) {
  return a > b ? a : b;
}

// Left to itself, GCC compares and blends.
#if defined(X86) && defined(__AVX512F__)
INLINE Pack least(Pack a, Pack b) { return X86(min, a, b, a); }
INLINE Pack greatest(Pack a, Pack b) { return X86(max, a, b, a); }
#elif defined(X86)
INLINE Pack least(Pack a, Pack b) { return X86(min, a, b); }
INLINE Pack greatest(Pack a, Pack b) { return X86(max, a, b); }
#endif

template <class Number>
INLINE Number or_one(Number scale) {
  return scale > 0 ? scale : Number{} + 1;
}

INLINE Pack magnitude(Pack x) { return greatest(-x, x); }

INLINE void store_if(Whole mask, Stored& place, Pack value) { place = mask ? value : Pack(place); }

}  // namespace jaxssp

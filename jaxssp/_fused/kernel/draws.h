// The rollout's random draws, bit for bit. See `_core/_philox.py` and `_numerics.inverse_cdf`.
#pragma once

#include <cstring>

#include "lanes.h"

namespace jaxssp {

// A `Word` is 32 bits, or a vector of such for several draws at once.
template <class Word>
struct KeyOf {
  Word k0, k1;
};

using Key = KeyOf<uint32_t>;

template <class Word>
struct Block {
  Word x0, x1, x2, x3;
};

INLINE uint32_t high_half(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }

#if defined(X86) && defined(__AVX2__)
constexpr int kWords = 8;
using Words = uint32_t __attribute__((vector_size(32)));

INLINE Words high_half(Words a, uint32_t b) {
  using Signed = int32_t __attribute__((vector_size(32)));
  using Pairs = uint64_t __attribute__((vector_size(32)));
  const Signed factor = Signed(Words{} + b);
  const Words even = Words(__builtin_ia32_pmuludq256(Signed(a), factor));
  const Words odd = Words(__builtin_ia32_pmuludq256(Signed(Pairs(a) >> 32), factor));
  return __builtin_shuffle(Words(Pairs(even) >> 32), odd, Words{0, 9, 2, 11, 4, 13, 6, 15});
}
#else
constexpr int kWords = 1;
using Words = uint32_t;
#endif

// Philox-4x32-10 of the counter (0, position, 0, count).
template <class Word>
INLINE Block<Word> philox(KeyOf<Word> key, Word position, Word count) {
  constexpr uint32_t kFirst = 0xD2511F53, kSecond = 0xCD9E8D57;
  Block<Word> x = {Word{}, position, Word{}, count};
  UNROLL for (int round = 0; round < 10; round++) {
    x = {high_half(x.x2, kSecond) ^ x.x1 ^ key.k0, x.x2 * kSecond,
         high_half(x.x0, kFirst) ^ x.x3 ^ key.k1, x.x0 * kFirst};
    key = {key.k0 + 0x9E3779B9, key.k1 + 0xBB67AE85};
  }
  return x;
}

template <class Word>
INLINE KeyOf<Word> fold_in_each(KeyOf<Word> key, Word count) {
  const Block<Word> x = philox(key, Word{}, count);
  return {x.x0, x.x1};
}

// The 23 bits of a uniform draw.
template <class Word>
INLINE Word uniform_bits(KeyOf<Word> key, Word position) {
  const Block<Word> x = philox(key, position, Word{});
  return (x.x0 ^ x.x1 ^ x.x2 ^ x.x3) >> 9;
}

INLINE float as_uniform(uint32_t bits) { return float(int32_t(bits)) * 0x1p-23f; }

INLINE Key fold_in(Key key, uint32_t count) { return fold_in_each(key, count); }

// The entry at `position` of an array of uniform draws.
INLINE float uniform(Key key, uint32_t position = 0) {
  return as_uniform(uniform_bits(key, position));
}

// Entry i of `_numerics.normal(key, size)`.
INLINE Real normal(Key key, int size, int i) {
  const Real radius = std::sqrt(-2 * std::log(1 - Real(uniform(key, i))));
  return radius * std::cos(Real(2 * kPi) * Real(uniform(key, size + i)));
}

// Draw n of a stream is uniform(fold_in(key, n)). A CPU makes a vector of them at a time.
struct Stream {
  static constexpr int kAhead = kLanes > 1 ? 32 : 1;
  Key key;
  int batch;
  uint32_t bits[kAhead];

  INLINE void open(const uint32_t* words) {
    key = {words[0], words[1]};
    batch = -1;
  }

  INLINE float draw(unsigned n) {
    if (batch != int(n / kAhead)) fill(n / kAhead);
    return as_uniform(bits[n % kAhead]);
  }

  PHASE void fill(int number) {
    batch = number;
    for (int i = 0; i < kAhead; i++) bits[i] = uint32_t(number) * kAhead + i;
    const KeyOf<Words> own = {Words{} + key.k0, Words{} + key.k1};
    for (int i = 0; i < kAhead; i += kWords) {
      Words words;
      memcpy(&words, bits + i, sizeof words);
      words = uniform_bits(fold_in_each(own, words), Words{});
      memcpy(bits + i, &words, sizeof words);
    }
  }
};

// One of the available actions. See `agents/_base.py`.
INLINE int uniform_action(float draw, const bool* mask) {
  int available = 0;
  for (int a = 0; a < A; a++) available += mask[a];
  const int skipped = int(draw * float(available));
  int rank = 0, action = 0;
  for (int a = 0; a < A; a++) {
    rank += mask[a];
    action += rank <= skipped;
  }
  return action;
}

// How many entries of `cdf` are at most `draw`. The last one is 1, and never is.
INLINE int inverse_cdf(const Real* cdf, int size, Real draw) {
  constexpr int kCounted = kLanes > 1 ? 64 : 1;  // A CPU compares so many faster than it halves.
  int index = 0;
  while (size > kCounted) {
    const int half = size / 2;
    index += cdf[index + half - 1] <= draw ? half : 0;
    size -= half;
  }
  int below = 0;
  for (int n = 0; n < size - 1; n++) below += cdf[index + n] <= draw;
  return index + below;
}

}  // namespace jaxssp

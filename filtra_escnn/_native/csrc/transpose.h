// Moves between lanes, for vectors of any width.
#pragma once

#include <utility>

#include "simd.h"

template <class T>
constexpr int kWidth = sizeof(T) / sizeof(float);

template <class Pattern, class T, int... lane>
INLINE T shuffled(T a, T b, std::integer_sequence<int, lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pattern::source(lane, kWidth<T>)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pattern::source(lane, kWidth<T>)...});
#endif
}

// Lane i is lane Pattern::source(i, width) of the two, end to end.
template <class Pattern, class T>
INLINE T shuffled(T a, T b) {
  return shuffled<Pattern>(a, b, std::make_integer_sequence<int, kWidth<T>>{});
}

// The even, or the odd, runs of `size` lanes, from the two vectors in turn.
template <int size, int odd>
struct Alternating {
  static constexpr int source(int i, int width) {
    return (i & size ? i - size + width : i) + odd * size;
  }
};

struct EveryOther {
  static constexpr int source(int i, int width) { return 2 * i + (2 * i >= width); }
};

// It reads one float less than two vectors.
template <class T>
INLINE T every_other(const float* from) {
  return shuffled<EveryOther>(load<T>(from), load<T>(from + kWidth<T> - 1));
}

template <int size = 1, class T, int width>
INLINE void transpose(T (&rows)[width]) {
  UNROLL_FOR (int i = 0; i < width; ++i)
    if (!(i & size)) {
      const T a = rows[i], b = rows[i + size];
      rows[i] = shuffled<Alternating<size, 0>>(a, b);
      rows[i + size] = shuffled<Alternating<size, 1>>(a, b);
    }
  if constexpr (2 * size < width) transpose<2 * size>(rows);
}

// to(i)[j] = from(j)[i], for a square as wide as T.
template <class T, class From, class To>
INLINE void copy_square(const From& from, const To& to) {
  T rows[kWidth<T>];
  UNROLL_FOR (int i = 0; i < kWidth<T>; ++i) rows[i] = load<T>(from(i));
  if constexpr (kWidth < T >> 1) transpose(rows);
  UNROLL_FOR (int i = 0; i < kWidth<T>; ++i) store(to(i), rows[i]);
}

// Calls body(first, a T) to cover `count` floats with the widest T that they fill. The last
// overlaps the one before it.
template <class Body>
INLINE void cover(Index count, const Body& body) {
  const auto with = [&](auto some) ALWAYS_INLINE {
    constexpr Index width = kWidth<decltype(some)>;
    for (Index i = 0; i + width < count; i += width) {
      body(i, some);
      asm("");  // keeps the compiler from calling memcpy, which seldom pays here
    }
    body(count - width, some);
  };
  if (count >= kLanes) with(Vector{});
  else if (kLanes > 8 && count >= kLanes / 2) with(HalfVector{});
  else if (count >= 4) with(Quad{});
  else if (count) with(0.0f);
}

// to[i] = from[i step]
INLINE void gather(const float* from, Index step, Index count, float* to) {
  if (step == 1)
    cover(count,
          [=](Index i, auto some) ALWAYS_INLINE { store(to + i, load<decltype(some)>(from + i)); });
  else if (step == 2)
    cover(count, [=](Index i, auto some) ALWAYS_INLINE {
      if constexpr (kWidth<decltype(some)> == 1) to[i] = from[2 * i];
      else store(to + i, every_other<decltype(some)>(from + 2 * i));
    });
  else
    for (Index i = 0; i < count; ++i) to[i] = from[i * step];
}

INLINE Quad fold_to_quad(Vector v) {
  Quad sum = {v[0], v[1], v[2], v[3]};
  UNROLL_FOR (int i = 4; i < kLanes; i += 4) sum += Quad{v[i], v[i + 1], v[i + 2], v[i + 3]};
  return sum;
}

// Lane i of the result is the sum of the lanes of the i-th argument.
INLINE Quad sum_lanes(Vector a, Vector b, Vector c, Vector d) {
  const auto halve = [](auto size, auto p, auto q) ALWAYS_INLINE {
    return shuffled<Alternating<size, 0>>(p, q) + shuffled<Alternating<size, 1>>(p, q);
  };
  const std::integral_constant<int, 1> one;
  return fold_to_quad(halve(std::integral_constant<int, 2>{}, halve(one, a, b), halve(one, c, d)));
}

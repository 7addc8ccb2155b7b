// Vector types and register-tile sizes. FILTRA_LANES is all that differs between the builds.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#define ALWAYS_INLINE __attribute__((always_inline))
#define INLINE inline ALWAYS_INLINE
#define UNROLL_FOR _Pragma("GCC unroll 16") for

using Index = std::int64_t;

constexpr int kLanes = FILTRA_LANES;
// A tile keeps kTileRows x kTileVectors sums in registers: 12 of AVX2's 16, or 24 of the 32 that
// AVX-512, NEON and most others have.
constexpr int kTileRows = kLanes == 8 ? 4 : 8;
constexpr int kTileVectors = 3;
constexpr int kTilePixels = kTileVectors * kLanes;
constexpr int kLineFloats = 16;

typedef float Vector __attribute__((vector_size(4 * kLanes)));
typedef std::int32_t Mask __attribute__((vector_size(4 * kLanes)));
typedef float HalfVector __attribute__((vector_size(2 * kLanes)));
typedef float Quad __attribute__((vector_size(16)));

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index floor_div(Index a, Index b) { return a >= 0 ? a / b : -ceil_div(-a, b); }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// An odd number of cache lines, so that arrays this far apart fall into different cache sets.
constexpr Index line_spacing(Index floats) {
  return (ceil_div(floats, kLineFloats) | 1) * kLineFloats;
}

template <class T>
INLINE T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Unlike memcpy, a store of floats tells the compiler that no pointer or count has changed.
template <class T>
INLINE void store(float* to, T value) {
  struct __attribute__((packed)) Unaligned {
    T value;
  };
  reinterpret_cast<Unaligned*>(to)->value = value;
}

// A bitwise AND, because a product would let a NaN through from a lane that is masked out.
INLINE Vector keep(Vector value, Mask mask) { return (Vector)((Mask)value & mask); }

// sum += a b. Left to itself, GCC overwrites a factor instead, and then spills sums from a full
// tile.
INLINE void add_product(Vector& sum, Vector a, Vector b) {
#if (FILTRA_LANES == 8 && defined(__FMA__)) || (FILTRA_LANES == 16 && defined(__AVX512F__))
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif FILTRA_LANES == 4 && defined(__aarch64__)
  asm volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
#else
  sum += a * b;
#endif
}

INLINE void add_product(Vector& sum, Vector a, float b) {
#if FILTRA_LANES == 4 && defined(__aarch64__)  // NEON needs no broadcast.
  asm volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(a), "w"(b));
#else
  add_product(sum, a, b - Vector{});
#endif
}

// Hides how a pointer was computed, so that constant offsets from it take no more registers.
template <class T>
INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// Calls body with `count`, or with `most` if that is smaller, as a compile-time constant.
template <int most, class Body>
INLINE void with_constant(Index count, const Body& body) {
  if constexpr (most > 1) {
    if (count < most) return with_constant<most - 1>(count, body);
  }
  body(std::integral_constant<int, most>{});
}

// Calls body(first, size) for [0, count) in steps of `step`, each size a compile-time constant.
template <int step, class Body>
INLINE void in_steps(Index count, const Body& body) {
  Index first = 0;
  for (; first + step <= count; first += step) body(first, std::integral_constant<int, step>{});
  if (first < count)
    with_constant<step - 1>(count - first, [&](auto size) ALWAYS_INLINE { body(first, size); });
}

// The two register-tile kernels, where nearly all the time goes. Vectors run along the pixels, so
// any number of channels fills them.
#pragma once

#include <algorithm>
#include <type_traits>

#include "simd.h"

// Calls body with `count`, which lies in [1, most], as a compile-time constant.
template <int most, class Body>
INLINE void with_constant(Index count, const Body& body) {
  if constexpr (most > 1) {
    if (count < most) return with_constant<most - 1>(count, body);
  }
  body(std::integral_constant<int, most>{});
}

// sums[row][pixel] (+)= sum over terms of weights[term][row] operands[term][pixel]
template <int rows, int vectors>
INLINE void multiply_tile(const float* weights, const float* operands, Index terms, bool add,
                          float* sums) {
  constexpr Index kPrefetchFloats = 256;
  Vector tile[rows][vectors];
  UNROLL for (int i = 0; i < rows; ++i)
    UNROLL for (int v = 0; v < vectors; ++v)
      tile[i][v] = add ? load<Vector>(sums + i * kTilePixels + v * kLanes) : Vector{};
  _Pragma("GCC unroll 2")
  for (Index term = 0; term < terms; ++term, weights += kTileRows, operands += kTilePixels) {
    __builtin_prefetch(weights + kPrefetchFloats);
    Vector pixels[vectors];
    UNROLL for (int v = 0; v < vectors; ++v) pixels[v] = load<Vector>(operands + v * kLanes);
    UNROLL for (int i = 0; i < rows; ++i)
      UNROLL for (int v = 0; v < vectors; ++v) tile[i][v] += pixels[v] * weights[i];
  }
  UNROLL for (int i = 0; i < rows; ++i)
    UNROLL for (int v = 0; v < vectors; ++v) store(sums + i * kTilePixels + v * kLanes, tile[i][v]);
}

// One matrix of a panel times one tile of pixels.
template <int vectors>
__attribute__((noinline)) void multiply(const float* weights, Index outputs, const float* operands,
                                        Index terms, bool add, float* sums) {
  for (; outputs >= kTileRows; outputs -= kTileRows) {
    multiply_tile<kTileRows, vectors>(weights, operands, terms, add, sums);
    weights += terms * kTileRows;
    sums += kTileRows * kTilePixels;
  }
  if (outputs > 0)
    with_constant<kTileRows - 1>(outputs, [&](auto rows) {
      multiply_tile<rows, vectors>(weights, operands, terms, add, sums);
    });
}

// The weight gradient's tile is kTileRows outputs by kTileTerms terms.
constexpr int kTileTerms = kTileVectors;

// sums[term][row] += sum over pixels of gradients[pixel][row] operands[pixel][term], for `tiles`
// consecutive tiles of terms. Here a pixel stands for a whole vector of them.
template <int rows>
__attribute__((noinline)) void correlate(const float* gradients, const float* operands,
                                         Index vectors, Index tiles, float* sums) {
  constexpr int padded_rows = round_up(rows, 4);
  for (; tiles > 0; --tiles, sums += kTileTerms * kTileRows) {
    __builtin_prefetch(sums + kTileTerms * kTileRows);
    Vector tile[kTileTerms][padded_rows];
    UNROLL for (int t = 0; t < kTileTerms; ++t)
      UNROLL for (int i = 0; i < padded_rows; ++i) tile[t][i] = Vector{};
    const float* gradient = gradients;
    for (Index v = 0; v < vectors; ++v) {
      Vector terms[kTileTerms];
      UNROLL for (int t = 0; t < kTileTerms; ++t) terms[t] = load<Vector>(operands + t * kLanes);
      UNROLL for (int i = 0; i < rows; ++i) {
        const Vector row = in_register(load<Vector>(gradient + i * kLanes));
        UNROLL for (int t = 0; t < kTileTerms; ++t) tile[t][i] += terms[t] * row;
      }
      operands += kTileTerms * kLanes;
      gradient += kTileRows * kLanes;
    }
    UNROLL for (int t = 0; t < kTileTerms; ++t)
      UNROLL for (int i = 0; i < padded_rows; i += 4) {
        float* to = sums + t * kTileRows + i;
        const Quad sum = sum_lanes(tile[t][i], tile[t][i + 1], tile[t][i + 2], tile[t][i + 3]);
        store(to, load<Quad>(to) + sum);
      }
  }
}

// The three register-tile kernels, where most of the time goes. Vectors run along the pixels, so
// any number of channels fills them.
#pragma once

#include <algorithm>

#include "programs.h"

// Sums in registers. One vector alone would wait for its own additions, so it gets two sets.
template <int rows, int vectors>
struct Tile {
  static constexpr int kSets = vectors == 1 ? 2 : 1;
  Vector sums[kSets][rows][vectors];

  INLINE Tile() {
    UNROLL_FOR (int set = 0; set < kSets; ++set)
      UNROLL_FOR (int i = 0; i < rows; ++i)
        UNROLL_FOR (int v = 0; v < vectors; ++v) sums[set][i][v] = Vector{};
  }

  template <int weight_spacing>
  INLINE void add(const float* weights, const float* pixels, int step = 0) {
    Vector values[vectors];
    UNROLL_FOR (int v = 0; v < vectors; ++v) values[v] = load<Vector>(pixels + v * kLanes);
    UNROLL_FOR (int i = 0; i < rows; ++i) {
      const float weight = weights[i * weight_spacing];
      UNROLL_FOR (int v = 0; v < vectors; ++v)
        add_product(sums[step % kSets][i][v], values[v], weight);
    }
  }

  // The vectors that are left out become zero, so that the programs meet no stray values.
  template <bool add>
  INLINE void write(Planes to) const {
    UNROLL_FOR (int i = 0; i < rows; ++i)
      UNROLL_FOR (int v = 0; v < kTileVectors; ++v) {
        float* place = to(i) + v * kLanes;
        Vector total = add && v < vectors ? load<Vector>(place) : -Vector{};
        UNROLL_FOR (int set = 0; set < kSets && v < vectors; ++set) total += sums[set][i][v];
        store(place, total);
      }
  }
};

// sums[row][pixel] (+)= sum over terms of weights[term][row] terms[term][pixel], for one tile.
template <int vectors>
__attribute__((noinline)) void multiply(const float* weights, Index rows, const float* terms,
                                        Index count, bool add, Planes sums) {
  constexpr Index kPrefetchFloats = 256;
  in_steps<kTileRows>(rows, [&](Index row, auto height) ALWAYS_INLINE {
    for (int i = 0; i < height; ++i)
      for (int at = 0; at < kTilePixels; at += kLineFloats) __builtin_prefetch(sums(row + i) + at);
    Tile<height, vectors> tile;
    const float *weight = weights + row * count, *term = terms;
    for (Index left = count / 4; left; --left, weight += 4 * kTileRows, term += 4 * kTilePixels) {
      UNROLL_FOR (int at = 0; at < 4 * kTileRows; at += kLineFloats)
        __builtin_prefetch(weight + kPrefetchFloats + at);
      UNROLL_FOR (int t = 0; t < 4; ++t)
        tile.template add<1>(weight + t * kTileRows, term + t * kTilePixels, t);
    }
    for (Index t = 0; t < count % 4; ++t)
      tile.template add<1>(weight + t * kTileRows, term + t * kTilePixels);
    if (add) tile.template write<true>(sums.from(row));
    else tile.template write<false>(sums.from(row));
  });
}

// terms[term][pixel] = sum over rows of weights[term][row] sums[row][pixel], for one tile.
template <int vectors>
__attribute__((noinline)) void multiply_transposed(const float* weights, Index rows, float* terms,
                                                   Index count, Planes sums) {
  in_steps<kTileRows>(count, [&](Index term, auto height) ALWAYS_INLINE {
    Tile<height, vectors> tile;
    const float *panel = weights + term * kTileRows, *row = sums.data;
    for (Index left = rows; left >= kTileRows; left -= kTileRows, panel += count * kTileRows) {
      UNROLL_FOR (int at = 0; at < kTileRows * kTileRows; at += kLineFloats)
        __builtin_prefetch(panel + kTileRows * kTileRows + at);
      UNROLL_FOR (int i = 0; i < kTileRows; ++i, row = opaque(row + sums.spacing))
        tile.template add<kTileRows>(panel + i, row, i);
    }
    for (Index i = 0; i < rows % kTileRows; ++i, row += sums.spacing)
      tile.template add<kTileRows>(panel + i, row);
    tile.template write<false>({terms + term * kTilePixels, kTilePixels});
  });
}

// weights[term][row] += sum over pixels of sums[row][pixel] terms[term][pixel], for one panel.
template <int rows>
__attribute__((noinline)) void correlate(Planes sums, Planes terms, Index count, Index pixels,
                                         float* weights) {
  constexpr int padded_rows = round_up(rows, 4);
  in_steps<kTileVectors>(count, [&](Index term, auto constant) ALWAYS_INLINE {
    constexpr int width = constant;
    __builtin_prefetch(weights + (term + kTileVectors) * kTileRows);
    Vector tile[width][padded_rows];
    UNROLL_FOR (int t = 0; t < width; ++t)
      UNROLL_FOR (int i = 0; i < padded_rows; ++i) tile[t][i] = Vector{};
    for (Index pixel = 0; pixel < pixels; pixel += kLanes) {
      Vector values[width];
      UNROLL_FOR (int t = 0; t < width; ++t) values[t] = load<Vector>(terms(term + t) + pixel);
      UNROLL_FOR (int i = 0; i < rows; ++i) {
        const Vector row = load<Vector>(sums(i) + pixel);
        UNROLL_FOR (int t = 0; t < width; ++t) add_product(tile[t][i], values[t], row);
      }
    }
    UNROLL_FOR (int t = 0; t < width; ++t)
      UNROLL_FOR (int i = 0; i < padded_rows; i += 4) {
        float* to = weights + (term + t) * kTileRows + i;
        const Vector* four = tile[t] + i;
        store(to, load<Quad>(to) + sum_lanes(four[0], four[1], four[2], four[3]));
      }
  });
}

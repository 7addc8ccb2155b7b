// Block sizes, measured on a core with 32 KiB of L1 and 512 KiB of L2. They affect only the speed
// and the size of the scratch. A term is one tap of one input orbit.
#pragma once

#include <algorithm>

#include "problem.h"
#include "tiles.h"

// The terms that are gathered at a time, and the floats between the operands of two products.
constexpr Index kChunkTerms = 150;
constexpr Index kOperandSpacing = line_spacing(kChunkTerms * kTilePixels);
static_assert(kChunkTerms >= kMaxTaps);

inline Index count_chunks(const Problem& p) {
  return ceil_div(p.input.orbits, kChunkTerms / p.taps());
}

// About 1 MiB of planes, but enough pixels for the halo and the weights to be a small cost.
inline Index block_pixels(const Problem& p) {
  const Index planes = p.order * (p.input.orbits * p.stride_y * p.stride_x + p.output.orbits);
  return std::clamp<Index>((1 << 18) / planes, 400, 1024);
}

// Weights that do not stay in L2 serve several tiles each time that they are fetched.
inline Index tiles_per_pass(Index weight_floats) { return weight_floats <= 1 << 16 ? 1 : 6; }

constexpr Index kGradientChunkTerms = 8 * kTileTerms;
constexpr Index kGradientBlockPixels = 50 * kLanes;

// A divisor of `threads` that leaves each thread about 1 MiB of the weight gradient's sums.
inline Index count_term_parts(Index floats, Index chunks, Index threads) {
  Index parts = std::min({ceil_div(floats, 1 << 18), chunks, threads});
  while (threads % parts) --parts;
  return parts;
}

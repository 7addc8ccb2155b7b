// Block sizes, measured on a core with 32 KiB of L1 and 512 KiB of L2. They affect only the speed
// and the size of the scratch.
#pragma once

#include <algorithm>
#include <numeric>

#include "problem.h"

// The most terms that a product multiplies at a time, and the most channels behind them.
constexpr Index kChunkTerms = 150;
constexpr Index kChunkChannels = 128;

inline Index count_rows(const Tables& plan) {
  return std::accumulate(plan.rows, plan.rows + plan.products, Index{0});
}

// With few rows, a term is used so briefly that it should not have to leave L1 first.
inline Index chunk_terms(const Tables& plan, const InputKind& kind) {
  return !kind.on_images.stage_count && count_rows(plan) <= 32 * plan.products ? 48 : kChunkTerms;
}

// Enough pixels for the halo, the weights and the last tile to be a small cost.
constexpr Index kBlockPixels = 800;

// The weight gradient holds a few terms for all the pixels of a block.
constexpr Index kGradientTerms = 36;

// A divisor of `threads` that leaves each thread about 1 MiB of the weight gradient's sums.
inline Index count_term_parts(Index floats, Index chunks, Index threads) {
  Index parts = std::clamp<Index>(ceil_div(floats, 1 << 18), 1, std::min(chunks, threads));
  while (threads % parts) --parts;
  return parts;
}

// Block sizes, measured on a core with 32 KiB of L1 and 512 KiB of L2. Any positive values are correct.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "problem.h"
#include "tiles.h"

inline Index knob(const char* name, Index value) { const char* s = getenv(name); return s ? atol(s) : value; }

// The most terms (orbit, tap) that are gathered at a time, and the floats between two products.
constexpr Index kMaxChunkTerms = 200;
constexpr Index kOperandSpacing = (kMaxChunkTerms * kTilePixels / kLineFloats | 1) * kLineFloats;
static_assert(kMaxChunkTerms >= kMaxTaps && kOperandSpacing >= kMaxChunkTerms * kTilePixels);

template <class Group>
Index count_chunks(const Problem& p) {
  const Index terms = knob("KC", 128);
  return ceil_div(p.input.orbits, std::max<Index>(terms / p.taps(), 1));
}

inline Index block_pixels(const Problem& p) {
  const Index channels = p.order * (p.input.orbits * p.stride_y * p.stride_x + p.output.orbits);
  return knob("BP", std::clamp<Index>(65536 / channels, 200, 1024));
}

inline Index tiles_per_pass(Index weight_floats) { return knob("TP", weight_floats <= 65536 ? 1 : 16); }

inline Index gradient_block_pixels() { return knob("GP", 400); }

template <class Group>
Index gradient_chunk_terms(const Problem& p) {
  return knob("GK", 24);
}

inline Index count_term_parts(Index floats, Index chunks, Index threads) {
  Index parts = std::min({ceil_div(floats, knob("GS", 262144)), chunks, threads});
  while (threads % parts) --parts;
  return parts;
}

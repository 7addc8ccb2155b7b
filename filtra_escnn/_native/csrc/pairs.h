// Applies one sparse matrix to each pair of an output field and an input field. That expands
// weights into a filter, or takes its gradient back. A tile's "pixels" are pairs.
#pragma once

#include "lanes.h"

// Both tensors are [out_fields, parts, in_fields, length].
struct PairMapping {
  float *input, *output;
  const Sums* sums;
  Index input_parts, input_length, output_parts, output_length, out_fields, in_fields, threads;
};

template <Direction direction>
void copy_pairs(float* tensor, Index parts, Index fields, Index length, Range pairs, Tiles tiles) {
  float* starts[kTilePixels];
  for (Index pair = pairs.begin; pair < pairs.end; ++pair)
    starts[pair - pairs.begin] = tensor + (pair / fields * parts * fields + pair % fields) * length;
  for (Index part = 0; part < parts; ++part)
    copy_lanes<direction>(starts, pairs.size(), part * fields * length, length,
                          {tiles(part * length)});
}

inline void map_pairs(const PairMapping& p) {
  const Index pairs = p.out_fields * p.in_fields, inputs = p.input_parts * p.input_length;
  for_each_task<Buffer>(ceil_div(pairs, kTilePixels), p.threads, [&](Index task, Buffer& buffer) {
    const Range some = Range{task * kTilePixels, (task + 1) * kTilePixels}.within(pairs);
    const Tiles from{buffer.reserve((inputs + p.sums->rows) * kTilePixels)}, to{from(inputs)};
    if (some.size() < kTilePixels) std::fill(from.data, to.data, 0.0f);
    copy_pairs<kForward>(p.input, p.input_parts, p.in_fields, p.input_length, some, from);
    add_up(*p.sums, from, to);
    copy_pairs<kBackward>(p.output, p.output_parts, p.in_fields, p.output_length, some, to);
  });
}

// The forward pass for an output of one pixel, which would leave a tile's other lanes idle. So here
// the vectors run along the weights, and the threads divide the chunks.
#pragma once

#include "forward.h"

// sums[row] += sum over terms of weights[term][row] terms[term][0].
inline void multiply_one_pixel(const float* weights, Index rows, const float* terms, Index count,
                               float* sums, Buffer& buffer) {
  const Index length = count * kTileRows;
  float* repeated = buffer.reserve(length);  // Laid out like a panel of the weights.
  for (Index term = 0; term < count; ++term)
    std::fill_n(repeated + term * kTileRows, kTileRows, terms[term * kTilePixels]);
  for (Index row = 0; row < rows; row += kTileRows, weights += length) {
    Vector totals[4] = {};
    Index at = 0;
    while (at + 4 * kLanes <= length)
      UNROLL_FOR (int i = 0; i < 4; ++i, at += kLanes)
        totals[i] += load<Vector>(weights + at) * load<Vector>(repeated + at);
    // A term's rows may take two vectors.
    Vector total[2] = {totals[0] + totals[2], totals[1] + totals[3]};
    if (kLanes >= kTileRows) total[0] += total[1];
    for (Index i = 0; i < std::min<Index>(kTileRows, rows - row); ++i) {
      float sum = 0;
      for (Index lane = i; lane < std::max(kLanes, kTileRows); lane += kTileRows)
        sum += total[lane / kLanes][lane % kLanes];
      for (Index rest = at + i; rest < length; rest += kTileRows)
        sum += weights[rest] * repeated[rest];
      sums[row + i] += sum;
    }
  }
}

inline void forward_one_pixel(const Convolving& p) {
  const Tables& plan = *p.plan;
  const Chunks chunks(plan);
  const Block pixel{{0, 1}, {{0, 1}, {0, 1}, {0, 1}}};
  const Index rows = count_rows(plan), parts = std::min(p.threads, chunks.count());
  const Index per_part = line_spacing(plan.groups * rows);
  std::vector<float> sums(parts * per_part);

  for_each_task<Scratch>(parts, p.threads, [&](Index part, Scratch& scratch) {
    scratch.window.read_for(p, pixel);
    const Range some = share(chunks.count(), parts, part);
    for (Index i = some.begin; i < some.end; ++i) {
      const Chunk& chunk = chunks[i];
      scratch.window.load(chunk);
      float* terms = scratch.arrange_terms(plan, chunk, chunk.fields.size(), kTilePixels);
      scratch.window.run<kForward>({0, chunk.fields.size()}, 0, scratch.layout, terms);
      for_each_product(plan, chunk, p.packed, [&](Index r, const float* matrix, Index row) {
        multiply_one_pixel(matrix, plan.rows[r], terms + scratch.layout.start(r), chunk.terms(r),
                           &sums[part * per_part + chunk.group * rows + row], scratch.rows);
      });
    }
  });

  Output output;
  output.select(p, pixel, {1, 1}, 1);
  std::vector<float> tiles(rows * kTilePixels);
  for (Index group = 0; group < plan.groups; ++group) {
    for (Index row = 0; row < rows; ++row) {
      float total = 0;
      for (Index part = 0; part < parts; ++part)
        total += sums[part * per_part + group * rows + row];
      tiles[row * kTilePixels] = total;
    }
    output.copy<kForward>(group, {tiles.data(), kTilePixels});
  }
}

// The gradient with respect to the filter's rows. Rows that are no generators are not written.
//
// The threads divide the chunks of a large filter and the pixels of a small one. Each share of the
// pixels has its own copy of the sums, and the copies are added in a fixed order.
#pragma once

#include "forward.h"
#include "weights.h"

// Adds what a block contributes to a chunk's weights, a few fields at a time.
inline void correlate_chunk(const Tables& plan, const Chunk& chunk, Scratch& scratch, Planes rows,
                            float* sums) {
  Window& window = scratch.window;
  window.load(chunk);
  const Index step = fields_for(plan, *chunk.kind, kGradientTerms);
  float* terms = scratch.arrange_terms(plan, chunk, step, rows.spacing);
  for (Index first = 0; first < chunk.fields.size(); first += step) {
    const Range fields = Range{first, first + step}.within(chunk.fields.size());
    for (Index pixel = 0; pixel < window.pixels(); pixel += kTilePixels)
      window.run<kForward>(fields, pixel, scratch.layout, terms + pixel);
    for_each_product(plan, chunk, sums, [&](Index r, float* matrix, Index first_row) {
      const Index count = chunk.kind->terms[r];
      in_steps<kTileRows>(plan.rows[r], [&](Index row, auto height) {
        correlate<height>(rows.from(first_row + row),
                          {terms + scratch.layout.start(r), rows.spacing}, fields.size() * count,
                          window.pixels(),
                          matrix + row * chunk.terms(r) + first * count * kTileRows);
      });
    });
  }
}

inline void weight_gradient(const Convolving& p) {
  const Tables& plan = *p.plan;
  const Chunks chunks(plan);
  const Index parts = count_term_parts(chunks.floats(), chunks.count(), p.threads);
  const Blocks blocks(p, p.threads / parts);
  const Index copies = std::min(p.threads / parts, blocks.count());
  Buffer buffer;
  float* sums = buffer.reserve(copies * chunks.floats());

  for_each_task<Scratch>(copies * parts, p.threads, [&](Index task, Scratch& scratch) {
    const Range some = share(chunks.count(), parts, task % parts);
    const Range mine = share(blocks.count(), copies, task / parts);
    float* copy = sums + task / parts * chunks.floats();
    std::fill(copy + chunks.floats_before(some.begin), copy + chunks.floats_before(some.end), 0.0f);
    for (Index block = mine.begin; block < mine.end; ++block) {
      scratch.select(p, blocks, block);
      const Planes rows = scratch.planes_for_rows(plan, scratch.rows);
      for (Index i = some.begin; i < some.end; ++i) {
        if (i == some.begin || chunks[i].group != chunks[i - 1].group)
          scratch.output.copy<kBackward>(chunks[i].group, rows);
        correlate_chunk(plan, chunks[i], scratch, rows, copy);
      }
    }
  });

  for_each_task<Packer>(chunks.count(), p.threads, [&](Index i, Packer& packer) {
    for (Index copy = 1; copy < copies; ++copy) {
      const float* more = sums + copy * chunks.floats();
      for (Index at = chunks.floats_before(i), end = chunks.floats_before(i + 1); at < end; ++at)
        sums[at] += more[at];
    }
    packer.copy<kBackward>(p, chunks[i], sums);
  });
}

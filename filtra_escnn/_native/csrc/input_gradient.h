// The gradient with respect to the input, which is also a transposed layer's forward pass.
//
// It is the forward pass run backwards, step by step, so it never multiplies the zeros between the
// strides. Each block owns some input pixels and recomputes the output pixels that it shares with
// its neighbours, so no two threads add to the same place. To share few, the blocks are tall.
// Phases that no tap reads are not written.
#pragma once

#include "forward.h"

// Adds to the window what the products' rows contribute to a chunk's channels.
inline void spread_chunk(const Convolving& p, const Chunk& chunk, Scratch& scratch, Planes rows) {
  const Tables& plan = *p.plan;
  float* terms = scratch.arrange_terms(plan, chunk, chunk.fields.size(), kTilePixels);
  for_each_tile(scratch.window.pixels(), [&](Index pixel, auto vectors) {
    for_each_product(plan, chunk, p.packed, [&](Index r, const float* matrix, Index row) {
      multiply_transposed<vectors>(matrix, plan.rows[r], terms + scratch.layout.start(r),
                                   chunk.terms(r), rows.from(row, pixel));
    });
    scratch.window.run<kBackward>({0, chunk.fields.size()}, pixel, scratch.layout, terms);
  });
}

// Some chunks' gradient in one block, from the top down, in bands of the output's slices.
inline void spread_block(const Convolving& p, const Chunks& chunks, Range some, const Block& owned,
                         Scratch& scratch) {
  Block output = owned, finished = owned;
  for (int a = 0; a < kAxes; ++a)
    output.along[a] = p.axes[a].reading(owned.along[a]).within(p.output.sides[a]);
  const Range reading = output.along[kSlices];
  const Index line = owned.images.size() * owned.along[kRows].size() * owned.along[kColumns].size();
  const Index per_band = std::max<Index>(1, kBlockPixels / line);
  const Index bands = std::max<Index>(1, ceil_div(reading.size(), per_band));
  std::vector<Buffer> halos(some.size());
  Window& window = scratch.window;

  Range& done = finished.along[kSlices];
  done.end = done.begin;
  for (Index band = 0; band < bands; ++band) {
    const bool is_last = band + 1 == bands;
    const Range part = share(reading.size(), bands, band);
    output.along[kSlices] = {reading.begin + part.begin, reading.begin + part.end};
    const Index unread = reading.begin + part.end + p.axes[kSlices].shift(0);
    done = {done.end, is_last ? owned.along[kSlices].end : std::max(done.end, unread)};
    window.write_for(p, finished, output);
    scratch.output.select(p, output, window.pitch(), window.pixels());
    const Planes rows = scratch.planes_for_rows(*p.plan, scratch.rows);

    for (Index i = some.begin; i < some.end; ++i) {
      const Chunk& chunk = chunks[i];
      if (i == some.begin || chunk.group != chunks[i - 1].group)
        scratch.output.copy<kBackward>(chunk.group, rows);
      window.clear(chunk);
      if (band) window.restore_halo(chunk, halos[i - some.begin]);
      spread_chunk(p, chunk, scratch, rows);
      if (!is_last) window.save_halo(chunk, halos[i - some.begin]);
      window.store(chunk);
    }
  }
}

inline void input_gradient(const Convolving& p) {
  const Chunks chunks(*p.plan);
  const Blocks blocks(p, p.threads, Blocks::kInput);
  const Index parts = std::clamp<Index>(p.threads / blocks.count(), 1, chunks.count());
  for_each_task<Scratch>(blocks.count() * parts, p.threads, [&](Index task, Scratch& scratch) {
    spread_block(p, chunks, share(chunks.count(), parts, task % parts), blocks[task / parts],
                 scratch);
  });
}

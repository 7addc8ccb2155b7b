// The gradient with respect to the input, which is also a transposed layer's forward pass.
//
// It is the forward pass run backwards, step by step, so it never multiplies the zeros between the
// strides. Each block owns some input pixels and recomputes the output pixels that it shares with
// its neighbours, so no two threads add to the same place. Phases that no tap reads are not
// written.
#pragma once

#include "forward.h"

inline void input_gradient(const Problem& p) {
  const Plan& plan = *p.plan;
  const Chunks chunks(plan);
  // Here the halo is multiplied, and not only copied, so squarer blocks pay.
  const Index halo = ceil_div(plan.span() - 1, p.stride_y);
  const Blocks blocks(p.batch, ceil_div(p.input.height, p.stride_y),
                      ceil_div(p.input.width, p.stride_x), plan.span(), kBlockPixels, p.threads,
                      std::clamp<Index>(6 * halo, 4, 24));
  const Index parts = std::clamp<Index>(p.threads / blocks.count(), 1, chunks.count());

  for_each_task<Scratch>(blocks.count() * parts, p.threads, [&](Index task, Scratch& scratch) {
    const Block owned = blocks[task / parts];
    const Block output{owned.images, vertical(p).reading(owned.rows).within(p.output.height),
                       horizontal(p).reading(owned.columns).within(p.output.width)};
    Window& window = scratch.window;
    window.write_for(p, owned, output);
    scratch.output.select(p, output, window.pitch(), window.pixels());
    const Planes rows = scratch.planes_for_rows(plan, scratch.rows);

    const Range some = share(chunks.count(), parts, task % parts);
    for (Index i = some.begin; i < some.end; ++i) {
      const Chunk& chunk = chunks[i];
      if (i == some.begin || chunk.group != chunks[i - 1].group)
        scratch.output.copy<kBackward>(chunk.group, rows);
      window.clear(chunk);
      float* terms = scratch.arrange_terms(plan, chunk, chunk.fields.size(), kTilePixels);
      for_each_tile(window.pixels(), [&](Index pixel, auto vectors) {
        for_each_product(plan, chunk, p.weights, [&](Index r, const float* matrix, Index row) {
          multiply_transposed<vectors>(matrix, plan.rows[r], terms + scratch.layout.start(r),
                                       chunk.terms(r), rows.from(row, pixel));
        });
        window.run<kBackward>({0, chunk.fields.size()}, pixel, scratch.layout, terms);
      });
      window.store(chunk);
    }
  });
}

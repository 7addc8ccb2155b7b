// The forward pass, and the scratch that all three passes use.
#pragma once

#include "output.h"
#include "tiles.h"
#include "window.h"

struct Scratch {
  Window window;
  Output output;
  Terms layout;
  Buffer terms, rows;
  Index selected = -1;

  // The groups of one block follow each other.
  void select(const Convolving& p, const Blocks& blocks, Index i) {
    if (std::exchange(selected, i) == i) return;
    const Block block = blocks[i];
    window.read_for(p, block);
    output.select(p, block, window.pitch(), window.pixels());
  }

  // One plane for each row of each product.
  Planes planes_for_rows(const Tables& plan, Buffer& buffer) const {
    const Index spacing = plane_spacing(window.pixels());
    return {buffer.reserve(count_rows(plan) * spacing), spacing};
  }

  float* arrange_terms(const Tables& plan, const Chunk& chunk, Index fields, Index spacing) {
    layout.arrange(plan, *chunk.kind, fields, spacing);
    return terms.reserve(layout.floats());
  }
};

// Calls body(a tile's first pixel, its vectors as a compile-time constant).
template <class Body>
INLINE void for_each_tile(Index pixels, const Body& body) {
  for (Index pixel = 0; pixel < pixels; pixel += kTilePixels)
    with_constant<kTileVectors>(ceil_div(pixels - pixel, kLanes),
                                [&](auto vectors) { body(pixel, vectors); });
}

// Sets the products' rows to what some chunks of one group contribute.
inline void multiply_chunks(const Convolving& p, const Chunks& chunks, Range some, Scratch& scratch,
                            Planes rows) {
  const Tables& plan = *p.plan;
  for (Index i = some.begin; i < some.end; ++i) {
    const Chunk& chunk = chunks[i];
    scratch.window.load(chunk);
    float* terms = scratch.arrange_terms(plan, chunk, chunk.fields.size(), kTilePixels);
    for_each_tile(scratch.window.pixels(), [&](Index pixel, auto vectors) {
      scratch.window.run<kForward>({0, chunk.fields.size()}, pixel, scratch.layout, terms);
      for_each_product(plan, chunk, p.packed, [&](Index r, const float* matrix, Index row) {
        if (i > some.begin && !chunk.terms(r)) return;
        multiply<vectors>(matrix, plan.rows[r], terms + scratch.layout.start(r), chunk.terms(r),
                          i > some.begin, rows.from(row, pixel));
      });
    });
  }
}

inline void forward(const Convolving& p) {
  const Tables& plan = *p.plan;
  const Chunks chunks(plan);
  const Blocks blocks(p, p.threads);
  const Index tasks = blocks.count() * plan.groups, per_group = chunks.count() / plan.groups;
  // With too few pixels for the threads, they divide the chunks, and their rows are added up.
  const Index parts = std::clamp<Index>(p.threads / tasks, 1, per_group);
  std::vector<Buffer> partial(parts > 1 ? tasks * parts : 0);

  for_each_task<Scratch>(tasks * parts, p.threads, [&](Index i, Scratch& scratch) {
    const Index group = i / parts % plan.groups;
    const Range some = share(per_group, parts, i % parts);
    scratch.select(p, blocks, i / parts / plan.groups);
    const Planes rows = scratch.planes_for_rows(plan, parts > 1 ? partial[i] : scratch.rows);
    multiply_chunks(p, chunks, {group * per_group + some.begin, group * per_group + some.end},
                    scratch, rows);
    if (parts == 1) scratch.output.copy<kForward>(group, rows);
  });
  if (parts == 1) return;

  for_each_task<Scratch>(tasks, p.threads, [&](Index i, Scratch& scratch) {
    scratch.select(p, blocks, i / plan.groups);
    const Planes total = scratch.planes_for_rows(plan, partial[i * parts]);
    const Index rows = count_rows(plan), pixels = scratch.window.pixels();
    for (Index part = 1; part < parts; ++part) {
      const Planes more = scratch.planes_for_rows(plan, partial[i * parts + part]);
      for (Index row = 0; row < rows; ++row)
        for (Index at = 0; at < pixels; at += kLanes)
          store(total(row) + at, load<Vector>(total(row) + at) + load<Vector>(more(row) + at));
    }
    scratch.output.copy<kForward>(i % plan.groups, total);
  });
}

// Cuts the input fields into chunks, which are multiplied at a time, and places their weights.
#pragma once

#include <vector>

#include "blocks.h"

// A product's weights for a chunk are panels of kTileRows rows, each [term][row].
constexpr Index matrix_floats(Index rows, Index terms) { return round_up(rows, kTileRows) * terms; }

struct Chunk {
  Index group;
  const InputKind* kind;
  Range fields;
  Index weights;  // Where its matrices start. They follow each other, product by product.

  Index channels() const { return fields.size() * kind->size; }
  Index terms(Index product) const { return fields.size() * kind->terms[product]; }
};

// How many fields give each product about this many terms.
inline Index fields_for(const Tables& plan, const InputKind& kind, Index terms) {
  const Index most = std::max(1, *std::max_element(kind.terms, kind.terms + plan.products));
  const Index fields = std::max<Index>(1, std::min(terms / most, kChunkChannels / kind.size));
  return fields > 4 ? fields / 4 * 4 : fields;
}

class Chunks {
 public:
  explicit Chunks(const Tables& plan) {
    for (Index group = 0; group < plan.groups; ++group)
      for (const InputKind* kind = plan.inputs; kind < plan.inputs + plan.input_kinds; ++kind) {
        const Index step = fields_for(plan, *kind, chunk_terms(plan, *kind));
        for (Index field = 0; field < kind->fields; field += step) {
          chunks_.push_back(
              {group, kind, Range{field, field + step}.within(kind->fields), floats_});
          for (Index r = 0; r < plan.products; ++r)
            floats_ += matrix_floats(plan.rows[r], chunks_.back().terms(r));
        }
      }
  }

  Index count() const { return chunks_.size(); }
  const Chunk& operator[](Index i) const { return chunks_[i]; }
  Index floats() const { return floats_; }
  Index floats_before(Index i) const { return i < count() ? chunks_[i].weights : floats_; }

 private:
  std::vector<Chunk> chunks_;
  Index floats_ = 0;
};

// Calls body(product, its matrix, its first row among those of all the products).
template <class Body>
INLINE void for_each_product(const Tables& plan, const Chunk& chunk, float* weights,
                             const Body& body) {
  float* matrix = weights + chunk.weights;
  for (Index r = 0, row = 0; r < plan.products; row += plan.rows[r++]) {
    body(r, matrix, row);
    matrix += matrix_floats(plan.rows[r], chunk.terms(r));
  }
}

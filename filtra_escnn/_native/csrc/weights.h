// From the filter's rows to the products' weights, and the transpose of that for their gradient.
//
// A weight is dual to its term, so the same kind of program makes both. Here it runs on a row of
// the filter as on a patch of an image, and a tile's "pixels" are output fields.
#pragma once

#include "chunks.h"
#include "lanes.h"

class Packer {
 public:
  template <Direction direction>
  void copy(const Convolving& p, const Chunk& chunk, float* weights) {
    const Tables& plan = *p.plan;
    const InputKind& input = *chunk.kind;
    bind(plan, input);
    matrices_.clear();
    for_each_product(plan, chunk, weights,
                     [&](Index, float* matrix, Index) { matrices_.push_back(matrix); });
    const Index row_floats = plan.in_size * plan.taps;
    float* filter = p.filter + chunk.group * plan.filter_rows * row_floats;

    for (const OutputKind* kind = plan.outputs; kind < plan.outputs + plan.output_kinds; ++kind) {
      const Index floats = kind->generators * layout_.floats();
      float* terms = terms_.reserve(floats);
      for (Index first = 0; first < kind->fields; first += kTilePixels)
        for (Index field = chunk.fields.begin; field < chunk.fields.end; ++field) {
          const Range lanes = Range{first, first + kTilePixels}.within(kind->fields);
          if (direction == kBackward) {
            std::fill_n(terms, floats, 0.0f);
            combine<direction>(plan, chunk, field, *kind, lanes, terms);
          }
          for (Index a = 0; a < kind->generators; ++a) {
            float* rows[kTilePixels];
            for (Index i = 0; i < lanes.size(); ++i)
              rows[i] = filter + kind->filter_rows[(first + i) * kind->generators + a] * row_floats;
            transform<direction>(plan, input, field, rows, lanes.size(),
                                 terms + a * layout_.floats());
          }
          if (direction == kForward) combine<direction>(plan, chunk, field, *kind, lanes, terms);
        }
    }
  }

 private:
  void bind(const Tables& plan, const InputKind& kind) {
    const Index spacing = plan.taps * kTilePixels, floats = kind.size * spacing;
    inside_.assign(kTilePixels, -1);
    taps_.clear();
    for (Index t = 0; t < plan.taps; ++t) taps_.push_back({t * kTilePixels, inside_.data()});
    runner_.bind(plan, kind, kind.on_filters, taps_.data(), spacing);
    layout_.arrange(plan, kind, 1, kTilePixels);
    channels_ = {planes_.reserve(2 * floats), spacing};
    irreps_ = channels_.from(kind.on_filters.mix.forward.rows ? kind.size : 0);
    std::fill_n(channels_.data, floats, 0.0f);
  }

  // Between one input field's part of some rows, and its terms.
  template <Direction direction>
  void transform(const Tables& plan, const InputKind& kind, Index field, float* const* rows,
                 Index lanes, float* terms) {
    const bool mixes = irreps_.data != channels_.data;
    if (direction == kBackward) {
      std::fill_n(irreps_.data, kind.size * irreps_.spacing, 0.0f);
      runner_.run<direction>(irreps_.data, 1, 0, layout_, terms);
      if (mixes) apply<direction>(kind.on_filters.mix, channels_, irreps_, irreps_.spacing);
    }
    const Index taps = plan.taps;
    for (Index c = 0; c < kind.size; ++c)
      copy_lanes<direction>(rows, lanes, kind.channels[field * kind.size + c] * taps, taps,
                            {channels_(c)});
    if (direction == kForward) {
      if (mixes) apply<direction>(kind.on_filters.mix, channels_, irreps_, irreps_.spacing);
      runner_.run<direction>(irreps_.data, 1, 0, layout_, terms);
    }
  }

  // Between the terms of each generator, and the weights of some output fields.
  template <Direction direction>
  void combine(const Tables& plan, const Chunk& chunk, Index field, const OutputKind& kind,
               Range lanes, float* terms) {
    for (Index s = 0; s < kind.slots; ++s) {
      sources_.clear();
      for (Index i = kind.weight_starts[s]; i < kind.weight_starts[s + 1]; ++i) {
        const auto [source, factor] = kind.weights[i];
        sources_.push_back({terms + source / plan.products * layout_.floats() +
                                layout_.start(source % plan.products),
                            factor});
      }
      const Index r = kind.products[s], count = chunk.kind->terms[r], depth = chunk.terms(r);
      const Index first = kind.starts[s] + lanes.begin;
      Index places[kTilePixels];
      for (Index i = 0, row = first; i < lanes.size(); ++i, ++row)
        places[i] = row / kTileRows * kTileRows * depth + row % kTileRows;
      const Index in_quads = first % 4 ? 0 : lanes.size() / 4 * 4;

      float* weights = matrices_[r] + (field - chunk.fields.begin) * count * kTileRows;
      for (Index term = 0; term < count; ++term, weights += kTileRows) {
        alignas(Vector) float values[kTilePixels];
        UNROLL_FOR (int v = 0; v < kTilePixels; v += kLanes) {
          Vector total{};
          if (direction == kForward)
            for (const Source& source : sources_)
              total += load<Vector>(source.terms + term * kTilePixels + v) * source.factor;
          store(values + v, total);
        }
        for (Index i = 0; i < in_quads; i += 4)
          if (direction == kForward) store(weights + places[i], load<Quad>(values + i));
          else store(values + i, load<Quad>(weights + places[i]));
        for (Index i = in_quads; i < lanes.size(); ++i)
          if (direction == kForward) weights[places[i]] = values[i];
          else values[i] = weights[places[i]];
        if (direction == kBackward)
          for (const Source& source : sources_)
            UNROLL_FOR (int v = 0; v < kTilePixels; v += kLanes) {
              float* to = source.terms + term * kTilePixels + v;
              store(to, load<Vector>(to) + load<Vector>(values + v) * source.factor);
            }
      }
    }
  }

  struct Source {
    float* terms;
    float factor;
  };

  Runner runner_;
  Terms layout_;
  Buffer planes_, terms_;
  Planes channels_, irreps_;
  std::vector<std::int32_t> inside_;
  std::vector<Tap> taps_;
  std::vector<float*> matrices_;
  std::vector<Source> sources_;
};

inline void pack(const Convolving& p) {
  const Chunks chunks(*p.plan);
  for_each_task<Packer>(chunks.count(), p.threads, [&](Index i, Packer& packer) {
    packer.copy<kForward>(p, chunks[i], p.packed);
  });
}

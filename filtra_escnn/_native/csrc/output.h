// A block of the output, and the rows of the products that it is collected from.
#pragma once

#include "planes.h"

class Output {
 public:
  void select(const Convolving& p, const Block& block, Pitch pitch, Index pixels) {
    p_ = &p, pixels_ = pixels;
    const auto aim = [&](PlaneCopier& copier, const Images& images) {
      copier.reset(images);
      copier.add(block, 0, pitch);
      copier.finish(pixels);
    };
    aim(copier_, p.output);
    if (p.residual.data) aim(residual_, p.residual);
  }

  // Writes one group's channels from the rows or, backwards, makes the rows' gradient from them.
  template <Direction direction>
  void copy(Index group, Planes rows) {
    const Tables& plan = *p_->plan;
    const Index first = group * plan.out_size;
    for (const OutputKind* kind = plan.outputs; kind < plan.outputs + plan.output_kinds; ++kind) {
      offsets_.clear();
      for (Index s = 0; s < kind->slots; ++s)
        offsets_.push_back(
            std::accumulate(plan.rows, plan.rows + kind->products[s], kind->starts[s]) *
            rows.spacing);
      const Index step = copier_.fields_per_copy(kind->size),
                  floats = step * kind->size * rows.spacing;
      const Planes planes{buffer_.reserve(floats), rows.spacing};
      for (Index field = 0; field < kind->fields; field += step) {
        const Index fields = std::min(step, kind->fields - field);
        const Table channels = kind->channels + field * kind->size;
        if (direction == kBackward)
          copier_.copy<kForward>(channels, fields * kind->size, first, planes);
        else if (p_->residual.data)
          residual_.copy<kForward>(channels, fields * kind->size, first, planes);
        for (Index i = 0; i < fields; ++i)
          collect<direction>(*kind, rows(field + i), planes.from(i * kind->size),
                             channels + i * kind->size, p_->bias ? p_->bias + first : nullptr);
        if (direction == kForward)
          copier_.copy<kBackward>(channels, fields * kind->size, first, planes);
      }
    }
  }

 private:
  template <Direction direction>
  void collect(const OutputKind& kind, float* rows, Planes planes, Table channels,
               const float* bias) const {
    const auto slot = [=, offsets = offsets_.data()](Index s) { return rows + offsets[s]; };
    const auto extras = [=, &p = *p_](Index c) {
      return Extras{bias ? bias[channels[c]] : 0, p.residual.data ? planes(c) : nullptr,
                    p.rectifies ? 0 : Extras{}.least};
    };
    if (direction == kForward) add_up_planes(kind.collect.forward, slot, planes, extras, pixels_);
    else add_up_planes(kind.collect.backward, planes, slot, kFromZero, pixels_);
  }

  const Convolving* p_;
  Index pixels_;
  PlaneCopier copier_, residual_;
  Buffer buffer_;
  std::vector<Index> offsets_;
};

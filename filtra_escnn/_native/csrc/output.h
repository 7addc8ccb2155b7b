// A block of the output, and the rows of the products that it is collected from.
#pragma once

#include "planes.h"

class Output {
 public:
  void select(const Convolving& p, const Block& block, Pitch pitch, Index pixels) {
    p_ = &p;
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
      const Index size = kind->size, step = copier_.fields_per_copy(size);
      for (Index field = 0; field < kind->fields; field += step) {
        const Index fields = std::min(step, kind->fields - field);
        const Channels some{kind->channels + field * size, fields * size, first};
        if (direction == kForward) write(*kind, some, rows.from(field));
        else read(*kind, some, rows.from(field));
      }
    }
  }

 private:
  auto slots(float* rows) const {
    return [rows = rows + copier_.cells().begin, offsets = offsets_.data()](Index s) {
      return rows + offsets[s];
    };
  }

  void write(const OutputKind& kind, Channels some, Planes rows) {
    const Listed planes = copier_.borrow<kBackward>(some);
    const Listed residual = p_->residual.data ? residual_.borrow<kForward>(some) : Listed{};
    const float *bias = p_->bias, least = p_->rectifies ? 0 : Extras{}.least;
    for (Index c = 0, i = 0; c < some.count; c += kind.size, ++i) {
      const auto extras = [=](Index k) {
        return Extras{bias ? bias[some[c + k]] : 0, residual.planes ? residual(c + k) : nullptr,
                      least};
      };
      add_up_planes(kind.collect.forward, slots(rows(i)), planes.from(c), extras,
                    copier_.cells().size());
    }
    copier_.give_back(some);
  }

  void read(const OutputKind& kind, Channels some, Planes rows) {
    const Listed planes = copier_.borrow<kForward>(some);
    for (Index c = 0, i = 0; c < some.count; c += kind.size, ++i) {
      for (const Index offset : offsets_) copier_.clear_beyond_cells(rows(i) + offset);
      apply<kBackward>(kind.collect, slots(rows(i)), planes.from(c), copier_.cells().size());
    }
  }

  const Convolving* p_;
  PlaneCopier copier_, residual_;  // Their tensors have one shape and one format.
  std::vector<Index> offsets_;
};

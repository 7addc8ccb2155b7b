// A block of the output's gradient, as operands of the products.
#pragma once

#include "groups.h"
#include "planes.h"
#include "workers.h"

template <class Group>
class OutputGradient {
 public:
  void load_block(const Problem& p, const Block& block, Index pitch, Index vectors) {
    spacing_ = line_spacing(vectors * kLanes);
    planes_ = buffer_.reserve(Group::kOrder * p.output.orbits * spacing_);
    copier_.select(p.output, p.order, block, pitch);
    copier_.load_planes(planes_, spacing_);
  }

  // Writes the operands of one orbit and vector of pixels, `spacing` floats apart.
  INLINE void gather(Index orbit, Index pixel, float* to, Index spacing) const {
    Vector values[Group::kOrder], products[Group::kProducts];
    UNROLL for (int h = 0; h < Group::kOrder; ++h)
      values[h] = load<Vector>(planes_ + (orbit * Group::kOrder + h) * spacing_ + pixel);
    spread<Group, kOutput>(values, products);
    UNROLL for (int r = 0; r < Group::kProducts; ++r) store(to + r * spacing, products[r]);
  }

 private:
  Buffer buffer_;
  PlaneCopier copier_;
  float* planes_;
  Index spacing_;
};

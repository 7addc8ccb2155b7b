// The forward pass. At stride 1 it is the input gradient too, with the transposed filter.
#pragma once

#include "tiles.h"
#include "tuning.h"
#include "weights.h"
#include "window.h"

template <class Group>
class Forward {
 public:
  Forward(const Problem& problem, const Offsets& outputs, const Offsets& terms)
      : p_(problem), chunks_(count_chunks(problem)) {
    panels_ = panel_buffer_.reserve(panel_offset(p_.input.orbits));
    for_each_task(chunks_, p_.threads, [&](Index chunk) {
      const Range orbits = share(p_.input.orbits, chunks_, chunk);
      pack_panel<Group>(p_.rows, outputs, {0, p_.output.orbits}, terms,
                        {orbits.begin * p_.taps(), orbits.end * p_.taps()},
                        panels_ + panel_offset(orbits.begin));
    });
  }

  void run() const {
    const Blocks blocks(p_.batch, p_.output.height, p_.output.width, p_.kernel_size,
                        block_pixels(p_), p_.threads);
    for_each_task<Scratch>(blocks.count(), p_.threads,
                           [&](Index i, Scratch& scratch) { convolve(blocks[i], scratch); });
  }

 private:
  struct Scratch {
    Window<Group> window;
    PlaneCopier copier;
    Buffer operands, sums, planes;
  };

  Index panel_offset(Index orbit) const {
    return Group::kProducts * matrix_floats(p_.output.orbits, orbit * p_.taps());
  }

  void convolve(const Block& block, Scratch& scratch) const {
    const Window<Group>& window = scratch.window;
    scratch.window.load_input(p_, block);
    const Index tiles = ceil_div(window.vectors(), kTileVectors);
    const Index together = std::min(tiles, tiles_per_pass(panel_offset(p_.input.orbits)));
    const Index tile_floats = Group::kProducts * p_.output.orbits * kTilePixels;
    const Index spacing = line_spacing(window.vectors() * kLanes);
    float* operands = scratch.operands.reserve(Group::kProducts * kOperandSpacing);
    float* sums = scratch.sums.reserve(together * tile_floats);
    float* planes = scratch.planes.reserve(Group::kOrder * p_.output.orbits * spacing);

    for (Index first = 0; first < tiles; first += together)
      for (Index chunk = 0; chunk < chunks_; ++chunk) {
        const Range orbits = share(p_.input.orbits, chunks_, chunk);
        for (Index tile = first; tile < std::min(first + together, tiles); ++tile) {
          float* tile_sums = sums + (tile - first) * tile_floats;
          // Even shares, because a last tile of one vector would leave the multipliers waiting.
          const Range span = share(window.vectors(), tiles, tile);
          const Index pixel = span.begin * kLanes;
          with_constant<kTileVectors>(span.size(), [&](auto vectors) {
            gather<vectors>(window, orbits, pixel, operands);
            accumulate<vectors>(orbits, operands, tile_sums);
            if (chunk == chunks_ - 1) finish(tile_sums, vectors, planes + pixel, spacing);
          });
        }
      }
    scratch.copier.select(p_.output, p_.order, block, window.pitch());
    scratch.copier.store_planes(planes, spacing);
  }

  template <int vectors>
  __attribute__((noinline)) void gather(const Window<Group>& window, Range orbits, Index pixel,
                                        float* operands) const {
    const int taps = p_.taps();
    for (Index m = orbits.begin; m < orbits.end; ++m)
      for (int t = 0; t < taps; ++t, operands += kTilePixels) {
        const auto term = window.term(m, t, pixel);
        UNROLL for (int v = 0; v < vectors; ++v)
          term.gather(v * kLanes, operands + v * kLanes, kOperandSpacing);
      }
  }

  template <int vectors>
  void accumulate(Range orbits, const float* operands, float* sums) const {
    const Index outputs = p_.output.orbits, terms = orbits.size() * p_.taps();
    const float* panel = panels_ + panel_offset(orbits.begin);
    for (int r = 0; r < Group::kProducts; ++r)
      multiply<vectors>(panel + r * matrix_floats(outputs, terms), outputs,
                        operands + r * kOperandSpacing, terms, orbits.begin > 0,
                        sums + r * outputs * kTilePixels);
  }

  // The inverse transform and the bias.
  void finish(const float* sums, int vectors, float* planes, Index spacing) const {
    const Index outputs = p_.output.orbits;
    for (Index a = 0; a < outputs; ++a) {
      float bias[Group::kOrder];
      UNROLL for (int h = 0; h < Group::kOrder; ++h)
        bias[h] = p_.bias ? p_.bias[p_.output.table[h * outputs + a]] : 0.0f;
      for (int v = 0; v < vectors; ++v) {
        Vector products[Group::kProducts], values[Group::kOrder];
        UNROLL for (int r = 0; r < Group::kProducts; ++r)
          products[r] = load<Vector>(sums + (r * outputs + a) * kTilePixels + v * kLanes);
        collect<Group, kOutput>(products, values);
        UNROLL for (int h = 0; h < Group::kOrder; ++h)
          store(planes + (a * Group::kOrder + h) * spacing + v * kLanes, values[h] + bias[h]);
      }
    }
  }

  const Problem p_;
  const Index chunks_;
  Buffer panel_buffer_;
  float* panels_;
};

template <class Group>
void forward(const Problem& p) {
  Forward<Group>(p, output_offsets(p), input_tap_offsets(p)).run();
}

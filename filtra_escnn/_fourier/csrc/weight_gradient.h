// The gradient with respect to the filter's rows.
//
// The threads divide the terms (orbit, tap) of a large filter and the pixels of a small one. Each
// share of the pixels has its own copy of the sums, and the copies are added in a fixed order.
#pragma once

#include "output_gradient.h"
#include "tiles.h"
#include "tuning.h"
#include "weights.h"
#include "window.h"

template <class Group>
class WeightGradient {
 public:
  explicit WeightGradient(const Problem& problem)
      : p_(problem),
        terms_(p_.input.orbits * p_.taps()),
        chunks_(ceil_div(terms_, kDepth)),
        panel_floats_(Group::kProducts * matrix_floats(p_.output.orbits, kDepth)) {}

  void run() const {
    const Index copy_floats = chunks_ * panel_floats_;
    const Index term_parts = count_term_parts(copy_floats, chunks_, p_.threads);
    const Blocks blocks(p_.batch, p_.output.height, p_.output.width, p_.kernel_size,
                        kGradientBlockPixels, p_.threads / term_parts);
    const Index copies = std::min(p_.threads / term_parts, blocks.count());
    Buffer buffer;
    float* sums = buffer.reserve(copies * copy_floats);

    for_each_task<Scratch>(copies * term_parts, p_.threads, [&](Index task, Scratch& scratch) {
      const Range chunks = share(chunks_, term_parts, task % term_parts);
      const Range mine = share(blocks.count(), copies, task / term_parts);
      float* copy = sums + task / term_parts * copy_floats;
      std::fill(copy + chunks.begin * panel_floats_, copy + chunks.end * panel_floats_, 0.0f);
      for (Index i = mine.begin; i < mine.end; ++i) add_block(blocks[i], chunks, copy, scratch);
    });

    const Offsets outputs = output_offsets(p_), terms = input_tap_offsets(p_);
    for_each_task(p_.threads, p_.threads, [&](Index part) {
      const Range chunks = share(chunks_, p_.threads, part);
      for (Index chunk = chunks.begin; chunk < chunks.end; ++chunk) {
        float* panel = sums + chunk * panel_floats_;
        for (Index copy = 1; copy < copies; ++copy)
          for (Index i = 0; i < panel_floats_; ++i) panel[i] += panel[copy * copy_floats + i];
        unpack_panel<Group>(panel, kDepth, outputs, terms, terms_of(chunk), p_.rows);
      }
    });
  }

 private:
  static constexpr Index kDepth = kGradientChunkTerms;

  struct Scratch {
    Window<Group> window;
    OutputGradient<Group> gradient;
    Buffer operands, gradients;
  };

  Range terms_of(Index chunk) const {
    return Range{chunk * kDepth, (chunk + 1) * kDepth}.within(terms_);
  }

  void add_block(const Block& block, Range chunks, float* sums, Scratch& scratch) const {
    scratch.window.load_input(p_, block);
    const Index outputs = p_.output.orbits, vectors = scratch.window.vectors();
    const Index pixels = vectors * kLanes;
    const Index gradient_spacing = line_spacing(round_up(outputs, kTileRows) * pixels);
    const Index operand_spacing = line_spacing(kDepth * pixels);
    float* gradients = scratch.gradients.reserve(Group::kProducts * gradient_spacing);
    float* operands = scratch.operands.reserve(Group::kProducts * operand_spacing);

    scratch.gradient.load_block(p_, block, scratch.window.pitch(), vectors);
    for (Index a = 0; a < outputs; ++a) {
      float* to = gradients + a / kTileRows * kTileRows * pixels + a % kTileRows * kLanes;
      for (Index pixel = 0; pixel < pixels; pixel += kLanes)
        scratch.gradient.gather(a, pixel, to + pixel * kTileRows, gradient_spacing);
    }

    for (Index chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      const Range terms = terms_of(chunk);
      gather(scratch.window, terms, operands, operand_spacing);
      for (int r = 0; r < Group::kProducts; ++r) {
        float* matrix = sums + chunk * panel_floats_ + r * matrix_floats(outputs, kDepth);
        for (Index a = 0; a < outputs; a += kTileRows)
          with_constant<kTileRows>(outputs - a, [&](auto rows) {
            correlate<rows>(gradients + r * gradient_spacing + a * pixels,
                            operands + r * operand_spacing, vectors,
                            ceil_div(terms.size(), kTileTerms), matrix + a * kDepth);
          });
      }
    }
  }

  __attribute__((noinline)) void gather(const Window<Group>& window, Range terms,
                                        float* operands, Index spacing) const {
    const Index pixels = window.vectors() * kLanes;
    for (Index i = 0; i < round_up(terms.size(), kTileTerms); ++i) {
      // The last tile is filled up with copies of the last term, whose sums are never used.
      const Index number = std::min(terms.begin + i, terms.end - 1);
      const auto term = window.term(number / p_.taps(), number % p_.taps(), 0);
      float* to = operands + i / kTileTerms * kTileTerms * pixels + i % kTileTerms * kLanes;
      for (Index pixel = 0; pixel < pixels; pixel += kLanes)
        term.gather(pixel, opaque(to + pixel * kTileTerms), spacing);
    }
  }

  const Problem p_;
  const Index terms_, chunks_, panel_floats_;
};

template <class Group>
void weight_gradient(const Problem& p) {
  WeightGradient<Group>(p).run();
}

// The gradient with respect to the input.
#pragma once

#include "forward.h"
#include "output_gradient.h"

// The forward pass run backwards, step by step. A transposed convolution would have to multiply
// the zeros between the strides. Each block owns some input pixels and recomputes the output pixels
// that it shares with its neighbours, so no two threads add to the same place.
template <class Group>
class StridedInputGradient {
 public:
  explicit StridedInputGradient(const Problem& problem)
      : p_(problem), chunks_(count_chunks(problem)) {
    const Index most_terms = ceil_div(p_.input.orbits, chunks_) * p_.taps();
    panel_floats_ = Group::kProducts * matrix_floats(most_terms, p_.output.orbits);
    panels_ = panel_buffer_.reserve(chunks_ * panel_floats_);
    const Offsets inputs = input_tap_offsets(p_), outputs = output_offsets(p_);
    for_each_task(chunks_, p_.threads, [&](Index chunk) {
      const Range orbits = share(p_.input.orbits, chunks_, chunk);
      pack_panel<Group>(p_.rows, inputs, {orbits.begin * p_.taps(), orbits.end * p_.taps()},
                        outputs, {0, p_.output.orbits}, panels_ + chunk * panel_floats_);
    });
  }

  void run() const {
    const Blocks blocks(p_.batch, ceil_div(p_.input.height, p_.stride_y),
                        ceil_div(p_.input.width, p_.stride_x), p_.kernel_size, block_pixels(p_),
                        p_.threads);
    for_each_task<Scratch>(blocks.count(), p_.threads,
                           [&](Index i, Scratch& scratch) { differentiate(blocks[i], scratch); });
  }

 private:
  struct Scratch {
    Window<Group> window;
    OutputGradient<Group> gradient;
    Buffer operands, sums;
  };

  void differentiate(const Block& owned, Scratch& scratch) const {
    const Block output{owned.images, vertical(p_).reading(owned.rows).within(p_.output.height),
                       horizontal(p_).reading(owned.columns).within(p_.output.width)};
    Window<Group>& window = scratch.window;
    window.clear_input(p_, owned, output);
    scratch.gradient.load_block(p_, output, window.pitch(), window.vectors());
    const Index spacing = p_.output.orbits * kTilePixels;
    float* operands = scratch.operands.reserve(Group::kProducts * spacing);
    float* sums = scratch.sums.reserve(Group::kProducts * kOperandSpacing);

    for (Index first = 0; first < window.vectors(); first += kTileVectors)
      with_constant<kTileVectors>(window.vectors() - first, [&](auto vectors) {
        for (Index a = 0; a < p_.output.orbits; ++a)
          for (int v = 0; v < vectors; ++v)
            scratch.gradient.gather(a, (first + v) * kLanes,
                                    operands + a * kTilePixels + v * kLanes, spacing);
        for (Index chunk = 0; chunk < chunks_; ++chunk)
          add_chunk<vectors>(window, chunk, first * kLanes, operands, sums);
      });
    window.store_input(p_, owned);
  }

  template <int vectors>
  void add_chunk(const Window<Group>& window, Index chunk, Index pixel, const float* operands,
                 float* sums) const {
    const Range orbits = share(p_.input.orbits, chunks_, chunk);
    const Index taps = p_.taps(), inputs = orbits.size() * taps, terms = p_.output.orbits;
    for (int r = 0; r < Group::kProducts; ++r)
      multiply<vectors>(panels_ + chunk * panel_floats_ + r * matrix_floats(inputs, terms), inputs,
                        operands + r * terms * kTilePixels, terms, false,
                        sums + r * kOperandSpacing);
    // Taps outermost: a load that overlaps a recent store of another tap would stall.
    for (Index t = 0; t < taps; ++t)
      for (Index m = 0; m < orbits.size(); ++m) {
        const auto term = window.term(orbits.begin + m, t, pixel);
        const float* from = sums + (m * taps + t) * kTilePixels;
        UNROLL for (int v = 0; v < vectors; ++v)
          term.scatter(v * kLanes, from + v * kLanes, kOperandSpacing);
      }
  }

  const Problem p_;
  const Index chunks_;
  Index panel_floats_;
  Buffer panel_buffer_;
  float* panels_;
};

template <class Group>
void input_gradient(const Problem& p) {
  if (p.stride_y > 1 || p.stride_x > 1) return StridedInputGradient<Group>(p).run();
  Problem transposed = p;
  std::swap(transposed.input, transposed.output);
  transposed.padding_y = p.kernel_size - 1 - p.padding_y;
  transposed.padding_x = p.kernel_size - 1 - p.padding_x;
  Forward<Group>(transposed, transposed_output_offsets(p), transposed_input_tap_offsets(p)).run();
}

// The input that a block of output pixels sees, laid out so that each tap is one fixed offset.
//
// A strided input is split into one plane per phase. Rows above and below the image are stored as
// zeros. Columns beside it are masked instead, so that no vector lane is spent on padding.
#pragma once

#include "groups.h"
#include "planes.h"
#include "workers.h"

// Output cell i reads, through tap t, input cell i + shift(t) of phase(t).
struct Axis {
  Index kernel_size, stride, padding;

  Index shift(Index tap) const { return floor_div(tap - padding, stride); }
  Index phase(Index tap) const { return tap - padding - shift(tap) * stride; }
  bool uses(Index some_phase) const { return kernel_size >= stride || some_phase == phase(0); }
  Range read_by(Range out) const {
    return {out.begin + shift(0), out.end + shift(kernel_size - 1)};
  }
  Range reading(Range in) const { return {in.begin - shift(kernel_size - 1), in.end - shift(0)}; }
};

inline Axis vertical(const Problem& p) { return {p.kernel_size, p.stride_y, p.padding_y}; }
inline Axis horizontal(const Problem& p) { return {p.kernel_size, p.stride_x, p.padding_x}; }

template <class Group>
class Window {
 public:
  // Holds the input that `output` reads.
  void load_input(const Problem& p, const Block& output) {
    const Range columns = horizontal(p).read_by(output.columns);
    const Block input{output.images, vertical(p).read_by(output.rows),
                      columns.within(ceil_div(p.input.width, p.stride_x))};
    arrange(p, input, output);
    for (Index y = 0; y < p.stride_y; ++y)
      for (Index x = 0; x < p.stride_x; ++x) {
        if (!vertical(p).uses(y) || !horizontal(p).uses(x)) continue;
        copier_.select(p.input, p.order, input, pitch_, {p.stride_y, p.stride_x, y, x});
        copier_.load_planes(planes_ + (y * p.stride_x + x) * phase_spacing_, channel_spacing_);
      }
  }

  // Holds zeros, to which `scatter` adds what `output` contributes to the gradient of `owned`.
  void clear_input(const Problem& p, const Block& owned, const Block& output) {
    const Range read = vertical(p).read_by(output.rows);
    const Range rows{std::min(read.begin, owned.rows.begin), std::max(read.end, owned.rows.end)};
    arrange(p, {owned.images, rows, owned.columns}, output);
    std::fill_n(planes_, p.order * p.input.orbits * channel_spacing_, 0.0f);
  }

  void store_input(const Problem& p, const Block& owned) {
    const float* first = planes_ + (owned.rows.begin - first_row_) * owned.images.size() * pitch_;
    for (Index y = 0; y < p.stride_y; ++y)
      for (Index x = 0; x < p.stride_x; ++x) {
        copier_.select(p.input, p.order, owned, pitch_, {p.stride_y, p.stride_x, y, x});
        copier_.store_planes(first + (y * p.stride_x + x) * phase_spacing_, channel_spacing_);
      }
  }

  // The layout of the output's planes.
  Index pitch() const { return pitch_; }
  Index vectors() const { return vectors_; }

  // What the elements h read through the taps h.p, for one tap p of one orbit.
  struct Term {
    float* cells[Group::kOrder];
    const std::int32_t* masks[4];

    // R^r F sends a tap to the same column as R^-r does.
    INLINE Mask mask(int h, Index pixel) const {
      return load<Mask>(masks[h < 4 ? h : (8 - h) % 4] + pixel);
    }

    // Writes the operands of one vector of pixels, `spacing` floats apart.
    INLINE void gather(Index pixel, float* to, Index spacing) const {
      Vector values[Group::kOrder], products[Group::kProducts];
      UNROLL for (int h = 0; h < Group::kOrder; ++h)
        values[h] = keep(load<Vector>(cells[h] + pixel), mask(h, pixel));
      spread<Group, kInput>(values, products);
      UNROLL for (int r = 0; r < Group::kProducts; ++r) store(to + r * spacing, products[r]);
    }

    // The transpose of `gather`.
    INLINE void scatter(Index pixel, const float* from, Index spacing) const {
      Vector values[Group::kOrder], products[Group::kProducts];
      UNROLL for (int r = 0; r < Group::kProducts; ++r)
        products[r] = load<Vector>(from + r * spacing);
      collect<Group, kInput>(products, values);
      UNROLL for (int h = 0; h < Group::kOrder; ++h)
        store(cells[h] + pixel, load<Vector>(cells[h] + pixel) + keep(values[h], mask(h, pixel)));
    }
  };

  // The term's pixels count from `first_pixel`.
  INLINE Term term(Index orbit, Index tap, Index first_pixel) const {
    Term term;
    const Index offset = orbit * Group::kOrder * channel_spacing_ + first_pixel;
    UNROLL for (int h = 0; h < Group::kOrder; ++h)
      term.cells[h] = opaque(taps_[tap].cells[h] + offset);
    UNROLL for (int h = 0; h < 4; ++h)
      term.masks[h] = opaque(taps_[tap].masks[h] + first_pixel);
    return term;
  }

 private:
  void arrange(const Problem& p, const Block& input, const Block& output) {
    const int size = int(p.kernel_size);
    first_row_ = input.rows.begin;
    pitch_ = std::max(input.columns.size(), output.columns.size());
    const Index line = output.images.size() * pitch_, pixels = output.rows.size() * line;
    vectors_ = ceil_div(pixels, kLanes);
    phase_spacing_ = round_up(input.rows.size() * line, kLineFloats);
    channel_spacing_ = line_spacing(p.stride_y * p.stride_x * phase_spacing_);

    // Masked lanes reach up to a row's pitch and a vector beyond the first and the last plane.
    const Index margin = round_up(pitch_ + kLanes, kLineFloats);
    const Index floats = p.order * p.input.orbits * channel_spacing_;
    planes_ = buffer_.reserve(floats + 2 * margin) + margin;
    std::fill_n(planes_ - margin, margin, 0.0f);
    std::fill_n(planes_ + floats, margin, 0.0f);

    Index row_offsets[kMaxKernelSize], column_offsets[kMaxKernelSize];
    const Index mask_length = vectors_ * kLanes;
    masks_.assign(size * mask_length, 0);
    for (int t = 0; t < size; ++t) {
      const Index down = output.rows.begin + vertical(p).shift(t) - input.rows.begin;
      const Index right = output.columns.begin + horizontal(p).shift(t) - input.columns.begin;
      const Range inside =
          Range{-right, input.columns.size() - right}.within(output.columns.size());
      row_offsets[t] = vertical(p).phase(t) * p.stride_x * phase_spacing_ + down * line;
      column_offsets[t] = horizontal(p).phase(t) * phase_spacing_ + (inside.size() ? right : 0);
      for (Index start = 0; start < pixels; start += pitch_)
        std::fill_n(masks_.data() + t * mask_length + start + inside.begin, inside.size(), -1);
    }
    for (int t = 0; t < size * size; ++t)
      for (int h = 0; h < Group::kOrder; ++h) {
        const int moved = moved_tap(h, t, size), row = moved / size, column = moved % size;
        taps_[t].cells[h] =
            planes_ + h * channel_spacing_ + row_offsets[row] + column_offsets[column];
        if (h < 4) taps_[t].masks[h] = masks_.data() + column * mask_length;
      }
  }

  Buffer buffer_;
  PlaneCopier copier_;
  float* planes_;
  Index first_row_, pitch_, vectors_, phase_spacing_, channel_spacing_;
  std::vector<std::int32_t> masks_;
  Term taps_[kMaxTaps];
};

// The input that a block of output pixels sees, laid out so that each tap is one fixed offset.
// It holds one chunk of fields at a time.
//
// A strided input is split into one plane per phase. Rows above and below the image are stored as
// zeros. Columns beside it are masked instead, so that no vector lane is spent on padding.
#pragma once

#include "chunks.h"
#include "planes.h"

// Output cell i reads, through tap t, input cell i + shift(t) of phase(t).
struct Axis {
  Index kernel_size, dilation, stride, padding;

  Index shift(Index tap) const { return floor_div(tap * dilation - padding, stride); }
  Index phase(Index tap) const { return tap * dilation - padding - shift(tap) * stride; }
  // Taps this far apart have the same phase.
  Index phases() const { return std::min(kernel_size, stride / std::gcd(stride, dilation)); }
  Index halo() const { return shift(kernel_size - 1) - shift(0); }
  Range read_by(Range out) const {
    return {out.begin + shift(0), out.end + shift(kernel_size - 1)};
  }
  Range reading(Range in) const { return {in.begin - shift(kernel_size - 1), in.end - shift(0)}; }
};

inline Axis vertical(const Convolving& p) {
  return {p.plan->kernel_size, p.plan->dilation, p.stride_y, p.padding_y};
}
inline Axis horizontal(const Convolving& p) {
  return {p.plan->kernel_size, p.plan->dilation, p.stride_x, p.padding_x};
}

class Window {
 public:
  // For the input that `output` reads.
  void read_for(const Convolving& p, const Block& output) {
    const Range columns = horizontal(p).read_by(output.columns);
    const Block input{output.images, vertical(p).read_by(output.rows),
                      columns.within(ceil_div(p.input.width, p.stride_x))};
    arrange(p, input, input, output);
  }

  // For what `output` contributes to the gradient of `owned`.
  void write_for(const Convolving& p, const Block& owned, const Block& output) {
    const Range read = output.rows.size() ? vertical(p).read_by(output.rows) : owned.rows;
    const Range rows{std::min(read.begin, owned.rows.begin), std::max(read.end, owned.rows.end)};
    arrange(p, {owned.images, rows, owned.columns}, owned, output);
  }

  // The layout of the output's planes.
  Index pitch() const { return pitch_; }
  Index pixels() const { return pixels_; }

  void load(const Chunk& chunk) {
    hold(chunk);
    copy<kForward>(chunk);
  }

  void clear(const Chunk& chunk) {
    hold(chunk);
    std::fill(planes_.data - margin_, unmixed_.data, 0.0f);
  }

  void store(const Chunk& chunk) { copy<kBackward>(chunk); }

  // The sums in a band's last rows are unfinished, and the band below starts with them.
  void save_halo(const Chunk& chunk, Buffer& kept) const {
    float* to = kept.reserve(chunk.channels() * phases_ * halo_);
    for_each_phase(chunk, [&](float* end) { to = std::copy_n(end - halo_, halo_, to); });
  }

  void restore_halo(const Chunk& chunk, const Buffer& kept) {
    const float* from = kept.data();
    for_each_phase(chunk, [&](float* end) {
      std::copy_n(from, halo_, end - length_ / phases_);
      from += halo_;
    });
  }

  // Makes the terms of some of the chunk's fields for one tile, or adds their gradient back.
  template <Direction direction>
  void run(Range fields, Index pixel, const Terms& layout, float* terms) const {
    runner_.run<direction>(planes_(fields.begin * kind_->size), fields.size(), pixel, layout,
                           terms);
  }

 private:
  void arrange(const Convolving& p, const Block& held, const Block& copied, const Block& output) {
    const Axis down = vertical(p), across = horizontal(p);
    plan_ = p.plan, kind_ = nullptr;
    pitch_ = std::max(held.columns.size(), output.columns.size());
    const Index line = output.images.size() * pitch_, per_phase = held.rows.size() * line;
    pixels_ = output.columns.size() ? output.rows.size() * line : 0;
    phases_ = down.phases() * across.phases();
    length_ = phases_ * per_phase, halo_ = down.halo() * line;

    copier_.reset(p.input);
    for (Index y = 0; y < down.phases(); ++y)
      for (Index x = 0; x < across.phases(); ++x)
        copier_.add(
            copied,
            (y * across.phases() + x) * per_phase + (copied.rows.begin - held.rows.begin) * line,
            pitch_, {p.stride_y, p.stride_x, down.phase(y), across.phase(x)});
    copier_.finish(length_);

    const Index size = plan_->kernel_size, mask_length = round_up(pixels_, kTilePixels);
    std::int32_t* masks = reinterpret_cast<std::int32_t*>(masks_.reserve(size * mask_length + 1));
    std::fill_n(masks, size * mask_length, 0);
    taps_.resize(size * size);
    for (Index x = 0; x < size; ++x, masks += mask_length) {
      const Index right = output.columns.begin + across.shift(x) - held.columns.begin;
      const Range inside = Range{-right, held.columns.size() - right}.within(output.columns.size());
      for (Index start = 0; start < pixels_; start += pitch_)
        std::fill_n(masks + start + inside.begin, inside.size(), -1);
      for (Index y = 0; y < size; ++y) {
        const Index phase = y % down.phases() * across.phases() + x % across.phases();
        const Index rows = output.rows.begin + down.shift(y) - held.rows.begin;
        taps_[y * size + x] = {phase * per_phase + rows * line + (inside.size() ? right : 0),
                               masks};
      }
    }
  }

  // Calls body(the end of one phase of one plane).
  template <class Body>
  void for_each_phase(const Chunk& chunk, const Body& body) const {
    for (Index plane = 0; plane < chunk.channels(); ++plane)
      for (Index phase = 1; phase <= phases_; ++phase)
        body(planes_(plane) + phase * (length_ / phases_));
  }

  void hold(const Chunk& chunk) {
    const InputKind& kind = *chunk.kind;
    const Index spacing = plane_spacing(length_), count = chunk.channels();
    const Index unmixed =
        kind.on_images.mix.forward.rows ? copier_.fields_per_copy(kind.size) * kind.size : 0;
    // Masked lanes reach up to a row's pitch and a tile beyond the first and the last plane.
    margin_ = round_up(pitch_ + kTilePixels, kLineFloats);
    planes_ = {buffer_.reserve((count + unmixed) * spacing + 2 * margin_) + margin_, spacing};
    unmixed_ = planes_.from(count, margin_);
    if (kind_ != &kind) runner_.bind(*plan_, kind, kind.on_images, taps_.data(), spacing);
    kind_ = &kind;
  }

  template <Direction direction>
  void copy(const Chunk& chunk) {
    const Program& program = kind_->on_images;
    const Index size = kind_->size, first = chunk.group * plan_->in_size;
    const Table channels = kind_->channels + chunk.fields.begin * size;
    if (!program.mix.forward.rows)
      return copier_.copy<direction>(channels, chunk.channels(), first, planes_);
    for (Index field = 0; field < chunk.fields.size(); field += copier_.fields_per_copy(size)) {
      const Index count =
          std::min(copier_.fields_per_copy(size), chunk.fields.size() - field) * size;
      if (direction == kForward)
        copier_.copy<direction>(channels + field * size, count, first, unmixed_);
      for (Index c = 0; c < count; c += size)
        mix<direction>(program, unmixed_.from(c), planes_.from(field * size + c), length_);
      if (direction == kBackward)
        copier_.copy<direction>(channels + field * size, count, first, unmixed_);
    }
  }

  const Tables* plan_;
  const InputKind* kind_;
  Index pitch_, pixels_, phases_, length_, halo_, margin_;
  Buffer buffer_, masks_;
  Planes planes_, unmixed_;
  PlaneCopier copier_;
  std::vector<Tap> taps_;
  Runner runner_;
};

// The input that a block of output pixels sees, laid out so that each tap is one fixed offset.
// It holds one chunk of fields at a time.
//
// A strided input is split into one plane per phase. Slices before and after the image are stored
// as zeros. Rows and columns beside it are masked instead, so that no lane is spent on padding.
#pragma once

#include <array>

#include "chunks.h"
#include "planes.h"

class Window {
 public:
  // For the input that `output` reads.
  void read_for(const Convolving& p, const Block& output) {
    Block input = output;
    for (int a = 0; a < kAxes; ++a) {
      input.along[a] = p.axes[a].read_by(output.along[a]);
      if (a != kSlices) input.along[a] = input.along[a].within(p.cells(a));
    }
    arrange(p, input, input, output);
  }

  // For what `output` contributes to the gradient of `owned`.
  void write_for(const Convolving& p, const Block& owned, const Block& output) {
    const Range own = owned.along[kSlices], band = output.along[kSlices];
    const Range read = band.size() ? p.axes[kSlices].read_by(band) : own;
    Block held = owned;
    held.along[kSlices] = {std::min(read.begin, own.begin), std::max(read.end, own.end)};
    arrange(p, held, owned, output);
  }

  // The layout of the output's planes.
  Pitch pitch() const { return pitch_; }
  Index pixels() const { return pixels_; }

  void load(const Chunk& chunk) {
    hold(chunk);
    copy<kForward>(chunk);
  }

  void clear(const Chunk& chunk) {
    hold(chunk);
    std::fill(planes_.data - margin_, planes_(chunk.channels()) + margin_, 0.0f);
  }

  void store(const Chunk& chunk) { copy<kBackward>(chunk); }

  // The sums in a band's last slices are unfinished, and the band below starts with them.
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
    const auto [deep, down, across] = p.axes;
    const auto room = [&](int a) { return std::max(held.along[a].size(), output.along[a].size()); };
    plan_ = p.plan, kind_ = nullptr;
    pitch_ = {room(kColumns), room(kRows) * room(kColumns)};
    const auto [slices, rows, columns] = output.along;
    const Index line = output.images.size() * pitch_.slice;
    const Index per_phase = held.along[kSlices].size() * line;
    const bool is_empty = !slices.size() || !rows.size() || !columns.size();
    pixels_ = is_empty ? 0 : slices.size() * line - (room(kRows) - rows.size()) * pitch_.row;
    phases_ = deep.phases() * down.phases() * across.phases();
    length_ = phases_ * per_phase, halo_ = deep.halo() * line;

    copier_.reset(p.input);
    const Index skipped = (copied.along[kSlices].begin - held.along[kSlices].begin) * line;
    for (Index i = 0; i < phases_; ++i) {
      Sampling sampling;
      for (Index a = kColumns, rest = i; a >= kSlices; rest /= p.axes[a--].phases()) {
        sampling.stride[a] = p.axes[a].stride;
        sampling.phase[a] = p.axes[a].phase(rest % p.axes[a].phases());
      }
      copier_.add(copied, i * per_phase + skipped, pitch_, sampling);
    }
    copier_.finish(length_);

    // How far a tap moves along an axis, and the cells of the output for which it stays inside.
    const auto reach = [&](int a, Index tap) {
      const Index by = output.along[a].begin + p.axes[a].shift(tap) - held.along[a].begin;
      return std::pair{by, Range{-by, held.along[a].size() - by}.within(output.along[a].size())};
    };
    const Index per_slice = down.kernel_size * across.kernel_size;
    const Index mask_length = round_up(pixels_, kTilePixels);
    auto* masks = reinterpret_cast<std::int32_t*>(masks_.reserve(per_slice * mask_length + 1));
    // Most blocks have the masks of the one before.
    const std::array shape{pixels_,
                           pitch_.row,
                           pitch_.slice,
                           rows.begin,
                           rows.end,
                           columns.begin,
                           columns.end,
                           held.along[kRows].begin,
                           held.along[kRows].end,
                           held.along[kColumns].begin,
                           held.along[kColumns].end};
    const bool is_new = shape != std::exchange(masked_, shape);
    if (is_new) std::fill_n(masks, per_slice * mask_length, 0);
    taps_.resize(plan_->taps);
    for (Index tap = 0; tap < per_slice; ++tap, masks += mask_length) {
      const Index y = tap / across.kernel_size, x = tap % across.kernel_size;
      const auto [below, high] = reach(kRows, y);
      const auto [right, wide] = reach(kColumns, x);
      for (Index start = 0; is_new && start < pixels_; start += pitch_.slice)
        for (Index row = high.begin; row < high.end; ++row)
          std::fill_n(masks + start + row * pitch_.row + wide.begin, wide.size(), -1);
      const Index within = high.size() && wide.size() ? below * pitch_.row + right : 0;
      for (Index z = 0; z < deep.kernel_size; ++z) {
        const Index phase =
            (z % deep.phases() * down.phases() + y % down.phases()) * across.phases() +
            x % across.phases();
        const Index offset = phase * per_phase + reach(kSlices, z).first * line + within;
        taps_[z * per_slice + tap] = {offset, masks};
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
    // Masked lanes reach up to a slice's pitch and a tile beyond the first and the last plane.
    margin_ = round_up(pitch_.slice + kTilePixels, kLineFloats);
    planes_ = {buffer_.reserve(count * spacing + 2 * margin_) + margin_, spacing};
    if (kind_ != &kind) runner_.bind(*plan_, kind, kind.on_images, taps_.data(), spacing);
    kind_ = &kind;
  }

  template <Direction direction>
  void copy(const Chunk& chunk) {
    const Program& program = kind_->on_images;
    const Index size = kind_->size, first = chunk.group * plan_->in_size;
    const Channels all{kind_->channels + chunk.fields.begin * size, chunk.channels(), first};
    if (!program.mix.forward.rows) return copier_.copy<direction>(all, planes_);
    const Index step = copier_.fields_per_copy(size) * size;
    const Range cells = copier_.cells();
    for (Index done = 0; done < all.count; done += step) {
      const Channels some{all.table + done, std::min(step, all.count - done), first};
      const Listed unmixed = copier_.borrow<direction>(some);
      for (Index c = 0; direction == kForward && c < some.count; ++c)
        copier_.clear_beyond_cells(planes_(done + c));
      for (Index c = 0; c < some.count; c += size)
        apply<direction>(program.mix, unmixed.from(c), planes_.from(done + c, cells.begin),
                         cells.size());
      if (direction == kBackward) copier_.give_back(some);
    }
  }

  const Tables* plan_;
  const InputKind* kind_;
  Pitch pitch_;
  std::array<Index, 11> masked_{};
  Index pixels_, phases_, length_, halo_, margin_;
  Buffer buffer_, masks_;
  Planes planes_;
  PlaneCopier copier_;
  std::vector<Tap> taps_;
  Runner runner_;
};

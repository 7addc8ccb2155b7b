// Copies a block between a tensor, in either memory format, and one scratch plane per channel.
//
// A plane is ordered (row, image, column), so the images of a block lie side by side and a vector
// of pixels stays full however small they are. Channel table[h, m] has plane number m |H| + h.
#pragma once

#include <algorithm>
#include <vector>

#include "blocks.h"
#include "problem.h"

// Cell (row, column) of a block is pixel (row stride_y + phase_y, column stride_x + phase_x).
struct Sampling {
  Index stride_y = 1, stride_x = 1, phase_y = 0, phase_x = 0;
};

class PlaneCopier {
 public:
  // Chooses the cells that the next load or store copies. Each image takes `pitch` floats of a row.
  void select(const Images& images, Index order, const Block& block, Index pitch,
              const Sampling& sampling = {}) {
    images_ = images;
    channels_ = order * images.orbits;
    step_ = sampling.stride_x;
    length_ = block.rows.size() * block.images.size() * pitch;
    plane_of_channel_.resize(channels_);
    for (Index h = 0; h < order; ++h)
      for (Index m = 0; m < images.orbits; ++m)
        plane_of_channel_[images.table[h * images.orbits + m]] = m * order + h;
    find_runs(block, pitch, sampling);
    if (images.channels_last) list_pixels();
  }

  // Cells outside the image become zero, as does the rest of each plane's last cache line.
  void load_planes(float* planes, Index spacing) const {
    if (images_.channels_last) return load_interleaved(planes, spacing);
    const Index area = images_.height * images_.width;
    for (Index c = 0; c < channels_; ++c) {
      const float* channel = images_.data + c * area;
      float* plane = planes + plane_of_channel_[c] * spacing;
      Index filled = 0;
      for (const Run& run : runs_) {
        std::fill(plane + filled, plane + run.cell, 0.0f);
        const float* from = channel + run.offset;
        if (c + 1 < channels_) prefetch(from + area, run.length * step_);
        if (step_ == 1) copy(from, run.length, plane + run.cell);
        else copy_alternate(from, run.length, plane + run.cell);
        filled = run.cell + run.length;
      }
      std::fill(plane + filled, plane + round_up(length_, kLineFloats), 0.0f);
    }
  }

  void store_planes(const float* planes, Index spacing) const {
    if (images_.channels_last) return store_interleaved(planes, spacing);
    const Index area = images_.height * images_.width;
    for (Index c = 0; c < channels_; ++c) {
      float* channel = images_.data + c * area;
      const float* plane = planes + plane_of_channel_[c] * spacing;
      for (const Run& run : runs_) {
        if (c + 1 < channels_) prefetch(channel + area + run.offset, run.length * step_);
        if (step_ == 1) copy(plane + run.cell, run.length, channel + run.offset);
        else
          for (Index i = 0; i < run.length; ++i) channel[run.offset + 2 * i] = plane[run.cell + i];
      }
    }
  }

 private:
  // Consecutive cells of a plane, and where the first lies in channel 0 of the tensor.
  struct Run {
    Index cell, offset, length;
  };

  Index pixel_spacing() const { return images_.channels_last ? channels_ : 1; }

  void find_runs(const Block& block, Index pitch, const Sampling& sampling) {
    runs_.clear();
    const Index x = block.columns.begin * step_ + sampling.phase_x;
    const Index length = std::min(block.columns.size(), ceil_div(images_.width - x, step_));
    Index cell = 0;
    for (Index row = block.rows.begin; row < block.rows.end; ++row) {
      const Index y = row * sampling.stride_y + sampling.phase_y;
      for (Index n = block.images.begin; n < block.images.end; ++n, cell += pitch) {
        if (y < 0 || y >= images_.height || length <= 0) continue;
        const Index offset = n * channels_ * images_.height * images_.width +
                             (y * images_.width + x) * pixel_spacing();
        Run* last = runs_.empty() ? nullptr : &runs_.back();
        if (last && last->cell + last->length == cell &&
            last->offset + last->length * step_ * pixel_spacing() == offset)
          last->length += length;
        else runs_.push_back({cell, offset, length});
      }
    }
  }

  void list_pixels() {
    // Cells outside the image share a spare pixel: zeros to load from, or a place to store to.
    spare_pixel_.assign(channels_, 0.0f);
    pixels_.assign(round_up(length_, kLineFloats), spare_pixel_.data());
    for (const Run& run : runs_)
      for (Index i = 0; i < run.length; ++i)
        pixels_[run.cell + i] = images_.data + run.offset + i * step_ * channels_;
  }

  // The channel count is a multiple of four, because the order of H is.
  void load_interleaved(float* planes, Index spacing) const {
    for (Index line = 0; line < length_; line += kLineFloats)
      for (Index c = 0; c < channels_; c += 4) {
        float* to[4];
        UNROLL for (int i = 0; i < 4; ++i)
          to[i] = planes + plane_of_channel_[c + i] * spacing + line;
        UNROLL for (int cell = 0; cell < kLineFloats; cell += 4) {
          Quad q[4];
          UNROLL for (int i = 0; i < 4; ++i) q[i] = load<Quad>(pixels_[line + cell + i] + c);
          transpose(q);
          UNROLL for (int i = 0; i < 4; ++i) store(to[i] + cell, q[i]);
        }
      }
  }

  void store_interleaved(const float* planes, Index spacing) const {
    for (Index line = 0; line < length_; line += kLineFloats)
      for (Index c = 0; c < channels_; c += 4) {
        const float* from[4];
        UNROLL for (int i = 0; i < 4; ++i)
          from[i] = planes + plane_of_channel_[c + i] * spacing + line;
        UNROLL for (int cell = 0; cell < kLineFloats; cell += 4) {
          Quad q[4];
          UNROLL for (int i = 0; i < 4; ++i) q[i] = load<Quad>(from[i] + cell);
          transpose(q);
          UNROLL for (int i = 0; i < 4; ++i) store(pixels_[line + cell + i] + c, q[i]);
        }
      }
  }

  // The processor does not foresee the jump from one channel to the next.
  static INLINE void prefetch(const float* first, Index count) {
    for (Index i = 0; i < count; i += kLineFloats) __builtin_prefetch(first + i);
  }

  // Most runs are too short for memcpy to pay. The last vector overlaps the one before it.
  template <class T>
  static INLINE void copy_vectors(const float* from, Index count, float* to) {
    constexpr Index width = sizeof(T) / sizeof(float);
    for (Index i = 0; i + width < count; i += width) {
      store(to + i, load<T>(from + i));
      asm("");  // keeps the compiler from calling memcpy after all
    }
    store(to + count - width, load<T>(from + count - width));
  }

  static INLINE void copy(const float* from, Index count, float* to) {
    if (count >= kLanes) copy_vectors<Vector>(from, count, to);
    else if (count >= 4) copy_vectors<Quad>(from, count, to);
    else copy_vectors<float>(from, count, to);
  }

  static INLINE void copy_alternate(const float* from, Index count, float* to) {
    Index i = 0;
    for (; i + 4 <= count; i += 4)
      store(to + i, SHUFFLE(load<Quad>(from + 2 * i), load<Quad>(from + 2 * i + 3), 0, 2, 5, 7));
    for (; i < count; ++i)
          to[i] = from[2 * i];
  }

  Images images_;
  Index channels_, step_, length_;
  std::vector<Index> plane_of_channel_;
  std::vector<Run> runs_;
  std::vector<float*> pixels_;
  std::vector<float> spare_pixel_;
};

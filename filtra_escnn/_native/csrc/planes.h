// Copies some channels of a block between a tensor, in either memory format, and scratch planes.
//
// A plane is ordered (slice, image, row, column), so the images of a block lie side by side and a
// vector of pixels stays full however small they are. Cells outside the image load as zero.
#pragma once

#include <vector>

#include "programs.h"

// Along each axis, cell i of a block is pixel i stride + phase.
struct Sampling {
  Index stride[kAxes] = {1, 1, 1}, phase[kAxes] = {};
};

// The floats of a plane that one row takes, and one slice of one image.
struct Pitch {
  Index row, slice;
};

class PlaneCopier {
 public:
  void reset(const Images& images) {
    images_ = images;
    runs_.clear();
  }

  // Adds a block's cells, from the cell `first` on.
  void add(const Block& block, Index first, Pitch pitch, const Sampling& sampling = {}) {
    const auto pixel = [&](int a, Index i) { return i * sampling.stride[a] + sampling.phase[a]; };
    const auto [depth, height, width] = images_.sides;
    const auto [slices, rows, columns] = block.along;
    step_ = sampling.stride[kColumns];
    const Index x = pixel(kColumns, columns.begin);
    const Index length = std::min(columns.size(), ceil_div(width - x, step_));
    for (Index slice = slices.begin; slice < slices.end; ++slice)
      for (Index n = block.images.begin; n < block.images.end; ++n, first += pitch.slice)
        for (Index row = rows.begin, cell = first; row < rows.end; ++row, cell += pitch.row) {
          const Index z = pixel(kSlices, slice), y = pixel(kRows, row);
          if (z < 0 || z >= depth || y >= height || x >= width || length <= 0) continue;
          const Index offset =
              n * images_.channels * area() + ((z * height + y) * width + x) * pixel_spacing();
          Run* last = runs_.empty() ? nullptr : &runs_.back();
          if (last && last->cell + last->length == cell &&
              last->offset + last->length * step_ * pixel_spacing() == offset)
            last->length += length;
          else runs_.push_back({cell, offset, length});
        }
  }

  // Call this after the last `add`. The planes have `length` cells.
  void finish(Index length) {
    Index count = 0;
    gaps_.assign(1, {0, round_up(length, kTilePixels)});
    for (const Run& run : runs_) {
      const Range rest{run.cell + run.length, gaps_.back().end};
      gaps_.back().end = run.cell;
      if (!gaps_.back().size()) gaps_.pop_back();
      gaps_.push_back(rest);
      count += run.length;
    }
    // Many short gaps are quicker to clear as one.
    if (gaps_.size() > 4) gaps_.assign(1, {0, gaps_.back().end});
    // In the tensor's order, which the processor foresees, and not phase by phase.
    std::sort(runs_.begin(), runs_.end(), [](Run a, Run b) { return a.offset < b.offset; });
    by_cell_ = images_.channels_last || step_ > 2 || count < kShortestRun * Index(runs_.size());
    cells_.clear(), lines_.clear();
    for (const Run& run : runs_) {
      for (Index i = 0; by_cell_ && i < run.length; ++i)
        cells_.push_back({run.cell + i, run.offset + i * step_ * pixel_spacing()});
      if (images_.channels_last) continue;
      for (Index at = run.offset; at < run.offset + run.length * step_; at += kLineFloats)
        if (lines_.empty() || at / kLineFloats > lines_.back() / kLineFloats) lines_.push_back(at);
    }
    if (!images_.channels_last) return;
    // Cells outside the image share a spare pixel: zeros to load from, or a place to store to.
    spare_pixel_.assign(images_.channels, 0.0f);
    pixels_.assign(round_up(round_up(length, kTilePixels), kLineFloats), spare_pixel_.data());
    for (const Cell& cell : cells_) pixels_[cell.cell] = images_.data + cell.offset;
  }

  // The fields to copy at a time: few enough for L1, or several cache lines of channels-last.
  Index fields_per_copy(Index size) const {
    return round_up(ceil_div((images_.channels_last ? 4 : 1) * kLineFloats, size),
                    size % 4 ? 4 : 2);
  }

  // Plane i is channel first + channels[i]. Forwards is from the tensor to the planes.
  template <Direction direction>
  void copy(Table channels, Index count, Index first, Planes planes) {
    if (images_.channels_last) return copy_interleaved<direction>(channels, count, first, planes);
    for (Index i = 0; i < count; ++i) {
      float *channel = images_.data + (first + channels[i]) * area(), *plane = planes(i);
      if (direction == kForward) clear_gaps(plane);
      // The processor does not foresee the jump from one channel to the next.
      const float* next = images_.data + (first + channels[std::min(i + 1, count - 1)]) * area();
      for (const Index line : lines_) __builtin_prefetch(next + line);
      if (!by_cell_)
        for (const Run& run : runs_)
          copy_run<direction>(channel + run.offset, run.length, plane + run.cell);
      copy_cells<direction>(channel, plane);
    }
  }

 private:
  static constexpr Index kShortestRun = 6;

  // Consecutive cells of a plane, and where the first lies in channel 0 of the tensor.
  struct Run {
    Index cell, offset, length;
  };
  struct Cell {
    Index cell, offset;
  };

  Index area() const { return images_.pixels(); }
  Index pixel_spacing() const { return images_.channels_last ? images_.channels : 1; }

  void clear_gaps(float* plane) const {
    for (const Range& gap : gaps_) std::fill_n(plane + gap.begin, gap.size(), 0.0f);
  }

  template <Direction direction>
  INLINE void copy_cells(float* channel, float* plane) const {
    for (const Cell& cell : cells_)
      if (direction == kForward) plane[cell.cell] = channel[cell.offset];
      else channel[cell.offset] = plane[cell.cell];
  }

  template <Direction direction>
  INLINE void copy_run(float* pixels, Index count, float* cells) const {
    if (step_ == 1)
      return direction == kForward ? move(pixels, count, cells) : move(cells, count, pixels);
    Index i = 0;
    for (; direction == kForward && i + 4 <= count; i += 4)
      store(cells + i, every_other(pixels + 2 * i));
    for (; i < count; ++i)
      if (direction == kForward) cells[i] = pixels[2 * i];
      else pixels[2 * i] = cells[i];
  }

  // Four neighbouring channels of four pixels are transposed at a time.
  template <Direction direction>
  void copy_interleaved(Table channels, Index count, Index first, Planes planes) {
    order_.resize(count);
    std::iota(order_.begin(), order_.end(), 0);
    std::sort(order_.begin(), order_.end(),
              [&](Index a, Index b) { return channels[a] < channels[b]; });
    quads_.clear();
    for (Index i = 0; i < count; ++i) {
      const Index channel = channels[order_[i]];
      if (i + 3 < count && channels[order_[i + 3]] == channel + 3) {
        quads_.push_back({first + channel,
                          {planes(order_[i]), planes(order_[i + 1]), planes(order_[i + 2]),
                           planes(order_[i + 3])}});
        i += 3;
      } else {
        if (direction == kForward) clear_gaps(planes(order_[i]));
        copy_cells<direction>(images_.data + first + channel, planes(order_[i]));
      }
    }
    for (Index line = 0; line < Index(pixels_.size()); line += kLineFloats)
      for (const Neighbours quad : quads_)
        UNROLL_FOR (int step = 0; step < kLineFloats; step += 4) {
          const Index cell = line + step;
          Quad q[4];
          UNROLL_FOR (int i = 0; i < 4; ++i)
            q[i] = load<Quad>(direction == kForward ? pixels_[cell + i] + quad.channel
                                                    : quad.planes[i] + cell);
          transpose(q);
          UNROLL_FOR (int i = 0; i < 4; ++i)
            store(direction == kForward ? quad.planes[i] + cell : pixels_[cell + i] + quad.channel,
                  q[i]);
        }
  }

  // Most runs are too short for memcpy to pay. The last vector overlaps the one before it.
  template <class T>
  static INLINE void move_vectors(const float* from, Index count, float* to) {
    constexpr Index width = sizeof(T) / sizeof(float);
    for (Index i = 0; i + width < count; i += width) {
      store(to + i, load<T>(from + i));
      asm("");  // keeps the compiler from calling memcpy after all
    }
    store(to + count - width, load<T>(from + count - width));
  }

  static INLINE void move(const float* from, Index count, float* to) {
    if (count >= kLanes) move_vectors<Vector>(from, count, to);
    else if (kLanes > 8 && count >= kLanes / 2) move_vectors<HalfVector>(from, count, to);
    else if (count >= 4) move_vectors<Quad>(from, count, to);
    else move_vectors<float>(from, count, to);
  }

  struct Neighbours {
    Index channel;
    float* planes[4];
  };

  Images images_;
  Index step_ = 1;
  bool by_cell_;
  std::vector<Run> runs_;
  std::vector<Range> gaps_;
  std::vector<Cell> cells_;
  std::vector<float*> pixels_;
  std::vector<float> spare_pixel_;
  std::vector<Index> lines_, order_;
  std::vector<Neighbours> quads_;
};

// The floats between planes of this many cells: whole tiles, and whole cache lines.
constexpr Index plane_spacing(Index cells) { return line_spacing(round_up(cells, kTilePixels)); }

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

// Channel i is first + table[i].
struct Channels {
  Table table;
  Index count, first;
  Index operator[](Index i) const { return first + table[i]; }
};

// Planes that lie anywhere.
struct Listed {
  float* const* planes;
  INLINE float* operator()(Index plane) const { return planes[plane]; }
  Listed from(Index plane) const { return {planes + plane}; }
};

// The floats between planes of this many cells: whole tiles, and whole cache lines.
constexpr Index plane_spacing(Index cells) { return line_spacing(round_up(cells, kTilePixels)); }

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
    length_ = round_up(length, kTilePixels);
    gaps_.assign(1, {0, length_});
    for (const Run& run : runs_) {
      const Range rest{run.cell + run.length, length_};
      gaps_.back().end = run.cell;
      if (!gaps_.back().size()) gaps_.pop_back();
      gaps_.push_back(rest);
      count += run.length;
    }
    // Many short gaps are quicker to clear as one.
    if (gaps_.size() > 4) gaps_.assign(1, {0, length_});
    is_in_place_ =
        !images_.channels_last && step_ == 1 && runs_.size() == 1 && count >= kTilePixels;
    if (images_.channels_last) {
      // Cells outside the image share a spare pixel: zeros to load from, or a place to store to.
      spare_pixel_.assign(images_.channels, 0.0f);
      pixels_.assign(round_up(length_, kLineFloats), spare_pixel_.data());
      for (const auto& [cell, offset, cells] : runs_)
        for (Index i = 0, step = step_ * images_.channels; i < cells; ++i)
          pixels_[cell + i] = images_.data + offset + i * step;
      return;
    }
    // In the tensor's order, which the processor foresees, and not phase by phase.
    std::sort(runs_.begin(), runs_.end(), [](Run a, Run b) { return a.offset < b.offset; });
    cells_.clear(), lines_.clear();
    const bool by_cell = step_ > 2 || count < kShortestRun * Index(runs_.size());
    for (const Run& run : runs_) {
      for (Index i = 0; by_cell && i < run.length; ++i)
        cells_.push_back({run.cell + i, run.offset + i * step_});
      for (Index at = run.offset; at < run.offset + run.length * step_; at += kLineFloats)
        if (lines_.empty() || at / kLineFloats > lines_.back() / kLineFloats) lines_.push_back(at);
    }
    if (by_cell) runs_.clear();
  }

  // The fields to copy at a time: few enough for L1, or several cache lines of channels-last.
  Index fields_per_copy(Index size) const {
    return round_up(ceil_div((images_.channels_last ? 4 : 1) * kLineFloats, size),
                    size % 4 ? 4 : 2);
  }

  // Forwards is from the tensor to the planes.
  template <Direction direction>
  void copy(Channels channels, Planes planes) {
    if (images_.channels_last) return copy_interleaved<direction>(channels, planes);
    for (Index i = 0; i < channels.count; ++i) {
      float *channel = images_.data + channels[i] * area(), *plane = planes(i);
      if (direction == kForward) clear_gaps(plane);
      // The processor does not foresee the jump from one channel to the next.
      const float* next = images_.data + channels[std::min(i + 1, channels.count - 1)] * area();
      for (const Index line : lines_) __builtin_prefetch(next + line);
      for (const Run& run : runs_)
        copy_run<direction>(channel + run.offset, run.length, plane + run.cell);
      for (const Cell& cell : cells_)
        if (direction == kForward) plane[cell.cell] = channel[cell.offset];
        else channel[cell.offset] = plane[cell.cell];
    }
  }

  // The `cells` of some channels, to read (forwards), or to write and then give back. A block that
  // is one long run of each channel is used where it lies, and any other goes through a buffer.
  template <Direction direction>
  Listed borrow(Channels channels) {
    const Index spacing = plane_spacing(length_);
    if (!is_in_place_) lent_ = {buffer_.reserve(channels.count * spacing), spacing};
    if (!is_in_place_ && direction == kForward) copy<kForward>(channels, lent_);
    listed_.clear();
    for (Index i = 0; i < channels.count; ++i)
      listed_.push_back(is_in_place_ ? images_.data + channels[i] * area() + runs_[0].offset
                                     : lent_(i));
    return {listed_.data()};
  }

  void give_back(Channels channels) {
    if (!is_in_place_) copy<kBackward>(channels, lent_);
  }

  Range cells() const {
    return is_in_place_ ? Range{runs_[0].cell, runs_[0].cell + runs_[0].length} : Range{0, length_};
  }

  void clear_beyond_cells(float* plane) const {
    if (is_in_place_) clear_gaps(plane);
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
  struct Channel {
    Index number;
    float* plane;
    bool operator<(const Channel& other) const { return number < other.number; }
  };

  Index area() const { return images_.pixels(); }
  Index pixel_spacing() const { return images_.channels_last ? images_.channels : 1; }

  void clear_gaps(float* plane) const {
    for (const Range& gap : gaps_)
      cover(gap.size(),
            [&](Index i, auto zeros) ALWAYS_INLINE { store(plane + gap.begin + i, zeros); });
  }

  template <Direction direction>
  INLINE void copy_run(float* pixels, Index count, float* cells) const {
    if (direction == kForward) gather(pixels, step_, count, cells);
    else if (step_ == 1) gather(cells, 1, count, pixels);
    else
      for (Index i = 0; i < count; ++i) pixels[2 * i] = cells[i];
  }

  // Squares of neighbouring channels and of pixels are transposed at a time.
  template <Direction direction>
  void copy_interleaved(Channels channels, Planes planes) {
    order_.clear();
    for (Index i = 0; i < channels.count; ++i) order_.push_back({channels[i], planes(i)});
    if (!std::is_sorted(order_.begin(), order_.end())) std::sort(order_.begin(), order_.end());
    squares_.clear();
    for (const Channel *at = order_.data(), *end = at + channels.count; at < end;
         at += squares_.back().second) {
      const auto has = [&](Index n) {
        return n <= end - at && at[n - 1].number == at->number + n - 1;
      };
      squares_.push_back({at, has(kLanes) ? kLanes : has(4) ? 4 : 1});
    }
    for (Index line = 0; line < Index(pixels_.size()); line += kLineFloats)
      for (const auto& [first, width] : squares_)
        if (width == kLanes) copy_line<direction, Vector>(first, line);
        else if (width == 4) copy_line<direction, Quad>(first, line);
        else copy_line<direction, float>(first, line);
  }

  template <Direction direction, class T>
  INLINE void copy_line(const Channel* channels, Index line) const {
    for (Index cell = line; cell < line + kLineFloats; cell += kWidth<T>) {
      const auto pixel = [&, first = channels->number](int i) { return pixels_[cell + i] + first; };
      const auto plane = [&](int i) { return channels[i].plane + cell; };
      if (direction == kForward) copy_square<T>(pixel, plane);
      else copy_square<T>(plane, pixel);
    }
  }

  Images images_;
  Index step_ = 1, length_;
  bool is_in_place_;
  std::vector<Run> runs_;
  std::vector<Range> gaps_;
  std::vector<Cell> cells_;
  std::vector<Index> lines_;
  std::vector<float*> pixels_, listed_;
  std::vector<float> spare_pixel_;
  std::vector<Channel> order_;
  std::vector<std::pair<const Channel*, Index>> squares_;
  Buffer buffer_;
  Planes lent_;
};

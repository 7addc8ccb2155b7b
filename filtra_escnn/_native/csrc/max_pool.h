// Max-pooling of contiguous volumes, with torch's values and indices: the first maximum, or the
// last NaN. An image is a volume of one slice.
//
// As in window.h, a slice is split into one phase for each step of the stride. Each tap is then one
// fixed offset, and vectors run along the output's rows.
#pragma once

#include <limits>

#include "blocks.h"
#include "transpose.h"
#include "workers.h"

struct PoolAxis {
  Index input, output, size, stride, padding, dilation;

  Index first_tap(Index at) const { return at * stride - padding; }
  Index first_inside(Index at) const {
    const Index first = first_tap(at);
    return first >= 0 ? first : first + round_up(-first, dilation);
  }
  Index span() const { return dilation * (size - 1) + 1; }
  Range inside(Index at) const {
    return {first_inside(at), std::min(first_tap(at) + span(), input)};
  }
};

struct Pooling {
  const float* input;
  float* output;
  Index* indices;  // May be null.
  Index planes, threads;
  PoolAxis deep, down, across;
};

class Pooler {
 public:
  template <bool with_indices>
  void pool(const Pooling& p, Range planes) {
    if (columns_.empty()) arrange(p);
    const Index area = p.down.output * p.across.output, end = planes.end * p.deep.output * area;
    for (Index plane = planes.begin; plane < planes.end; ++plane) {
      Index next = 0;  // The first slice that has not been split.
      for (Index z = 0; z < p.deep.output; ++z) {
        const Range slices = p.deep.inside(z);
        for (next = std::max(next, p.deep.first_tap(z)); next < slices.end; ++next)
          split(p, p.input + (plane * p.deep.input + next) * p.down.input * p.across.input,
                cells_of(next));
        const Index start = (plane * p.deep.output + z) * area;
        for (Index y = 0; y < p.down.output; ++y)
          pool_row<with_indices>(p, slices, y, start + y * p.across.output, end);
      }
    }
  }

 private:
  static constexpr float kLowest = -std::numeric_limits<float>::infinity();

  struct Column {
    Index offset;        // In a split row.
    std::int32_t pixel;  // From the window's first.
  };

  void arrange(const Pooling& p) {
    const PoolAxis& a = p.across;
    const Index width = round_up(a.output, kLanes), span = a.span() - 1;
    pitch_ = std::max(width + span / a.stride, ceil_div(a.input + a.padding, a.stride));
    slice_cells_ = p.down.input * a.stride * pitch_;
    for (ring_ = 1; ring_ < std::min(p.deep.span(), p.deep.input);) ring_ *= 2;
    cells_.assign(ring_ * slice_cells_, kLowest);
    for (Index tap = 0; tap <= span; tap += a.dilation)
      columns_.push_back({tap % a.stride * pitch_ + tap / a.stride, std::int32_t(tap)});
    for (Index x = 0; x < width; ++x) {
      first_taps_.push_back(a.first_tap(x));
      first_inside_.push_back(a.first_inside(x));
    }
  }

  float* cells_of(Index slice) { return cells_.data() + (slice & (ring_ - 1)) * slice_cells_; }

  void split(const Pooling& p, const float* slice, float* cells) {
    const PoolAxis& a = p.across;
    for (Index first = 0; first < std::min(a.stride, a.input); ++first) {
      const Index padded = first + a.padding, count = ceil_div(a.input - first, a.stride);
      float* to = cells + padded % a.stride * pitch_ + padded / a.stride;
      const float* from = slice + first;
      for (Index y = 0; y < p.down.input; ++y, from += a.input, to += a.stride * pitch_)
        gather(from, a.stride, count, to);
    }
  }

  // A row's last vector may spill into later rows, which are written afterwards, up to `end`.
  template <bool with_indices>
  INLINE void pool_row(const Pooling& p, Range slices, Index y, Index start, Index end) {
    const PoolAxis &down = p.down, &across = p.across;
    const Range rows = down.inside(y);
    const Index line = across.stride * pitch_;
    const auto place = [&](Index slice, Index row) {
      return std::int32_t((slice * down.input + row) * across.input);
    };
    for (Index x = 0; x < across.output; x += kLanes) {
      Vector best = kLowest - Vector{};
      Mask where = load<Mask>(&first_inside_[x]) + place(slices.begin, rows.begin);
      for (Index slice = slices.begin; slice < slices.end; slice += p.deep.dilation)
        for (Index row = rows.begin; row < rows.end; row += down.dilation) {
          const Mask first = load<Mask>(&first_taps_[x]) + place(slice, row);
          const float* cells = cells_of(slice) + row * line + x;
          for (const Column& column : columns_) {
            const Vector value = load<Vector>(cells + column.offset);
            const Mask wins = (value > best) | (value != value);
            best = wins ? value : best;
            if (with_indices) where = wins ? first + column.pixel : where;
          }
        }
      const Index at = start + x;
      if (at + kLanes <= end) store(p.output + at, best);
      else std::memcpy(p.output + at, &best, (end - at) * sizeof(float));
      if (!with_indices) continue;
      typedef Index Wide __attribute__((vector_size(sizeof(Index) * kLanes)));
      const Wide wide = __builtin_convertvector(where, Wide);
      if (at + kLanes <= end) std::memcpy(p.indices + at, &wide, sizeof wide);
      else std::memcpy(p.indices + at, &wide, (end - at) * sizeof(Index));
    }
  }

  Index pitch_, slice_cells_, ring_;
  std::vector<float> cells_;  // [slice in a ring, row, phase, pitch]. Padding is never written.
  std::vector<Column> columns_;
  std::vector<std::int32_t> first_taps_, first_inside_;
};

inline void max_pool(const Pooling& p) {
  const Index tasks = std::min(p.planes, 4 * p.threads);
  for_each_task<Pooler>(tasks, p.threads, [&](Index task, Pooler& pooler) {
    if (p.indices) pooler.pool<true>(p, share(p.planes, tasks, task));
    else pooler.pool<false>(p, share(p.planes, tasks, task));
  });
}

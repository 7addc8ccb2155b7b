// Max-pooling of NCHW planes, with torch's values and indices: the first maximum, or the last NaN.
//
// As in window.h, a plane is split into one phase for each step of the stride. Each tap is then one
// fixed offset, and vectors run along the output's rows.
#pragma once

#include <limits>

#include "blocks.h"
#include "workers.h"

struct PoolAxis {
  Index input, output, size, stride, padding, dilation;

  Index first_tap(Index at) const { return at * stride - padding; }
  Index first_inside(Index at) const {
    const Index first = first_tap(at);
    return first >= 0 ? first : first + round_up(-first, dilation);
  }
};

struct Pooling {
  const float* input;
  float* output;
  Index* indices;  // May be null.
  Index planes, threads;
  PoolAxis down, across;
};

class Pooler {
 public:
  template <bool with_indices>
  void pool(const Pooling& p, Range planes) {
    if (columns_.empty()) arrange(p);
    const Index area = p.down.output * p.across.output;
    for (Index plane = planes.begin; plane < planes.end; ++plane) {
      split(p, p.input + plane * p.down.input * p.across.input);
      for (Index y = 0; y < p.down.output; ++y)
        pool_row<with_indices>(p, y, plane * area + y * p.across.output, planes.end * area);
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
    const Index width = round_up(a.output, kLanes), span = a.dilation * (a.size - 1);
    pitch_ = std::max(width + span / a.stride, ceil_div(a.input + a.padding, a.stride));
    cells_.assign(p.down.input * a.stride * pitch_, kLowest);
    for (Index tap = 0; tap <= span; tap += a.dilation)
      columns_.push_back({tap % a.stride * pitch_ + tap / a.stride, std::int32_t(tap)});
    for (Index x = 0; x < width; ++x) {
      first_taps_.push_back(a.first_tap(x));
      first_inside_.push_back(a.first_inside(x));
    }
  }

  void split(const Pooling& p, const float* plane) {
    const PoolAxis& a = p.across;
    for (Index first = 0; first < std::min(a.stride, a.input); ++first) {
      const Index padded = first + a.padding, count = ceil_div(a.input - first, a.stride);
      float* to = cells_.data() + padded % a.stride * pitch_ + padded / a.stride;
      const float* from = plane + first;
      for (Index y = 0; y < p.down.input; ++y, from += a.input, to += a.stride * pitch_) {
        Index i = 0;
        for (; a.stride == 2 && i + 4 <= count; i += 4) store(to + i, every_other(from + 2 * i));
        if (a.stride == 1) std::copy_n(from, count, to);
        else
          for (; i < count; ++i) to[i] = from[i * a.stride];
      }
    }
  }

  // A row's last vector may spill into later rows, which are written afterwards, up to `end`.
  template <bool with_indices>
  INLINE void pool_row(const Pooling& p, Index y, Index start, Index end) const {
    const PoolAxis &down = p.down, &across = p.across;
    const Index top = down.first_inside(y), line = across.stride * pitch_;
    const Index bottom =
        std::min(down.first_tap(y) + down.dilation * (down.size - 1) + 1, down.input);
    for (Index x = 0; x < across.output; x += kLanes) {
      Vector best = kLowest - Vector{};
      Mask where = load<Mask>(&first_inside_[x]) + std::int32_t(top * across.input);
      for (Index row = top; row < bottom; row += down.dilation) {
        const Mask first = load<Mask>(&first_taps_[x]) + std::int32_t(row * across.input);
        for (const Column& column : columns_) {
          const Vector value = load<Vector>(&cells_[row * line + x + column.offset]);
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

  Index pitch_;
  std::vector<float> cells_;  // [row, phase, pitch]. The padding is never written.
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

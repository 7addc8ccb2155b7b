// Max-pooling of contiguous volumes, with torch's values and indices: the first maximum, or the
// last NaN. An image is a volume of one slice.
//
// Vectors run along the output's rows. They read on past the ends of a row, and mask what is there.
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

// The input's values at `first` and at each stride from there. Those beyond the tensor are not
// read.
template <int stride>
INLINE Vector load_tap(const Pooling& p, Index first, Index total) {
  if constexpr (stride <= 2)
    if (first >= 0 && first + stride * kLanes <= total)
      return stride == 1 ? load<Vector>(p.input + first) : every_other<Vector>(p.input + first);
  float values[kLanes];
  _Pragma("GCC unroll 1") for (Index lane = 0; lane < kLanes; ++lane) values[lane] =
      p.input[std::clamp<Index>(first + lane * p.across.stride, 0, total - 1)];
  return load<Vector>(values);
}

// A `stride` of 3 stands for any longer one.
template <bool with_indices, int stride>
void pool_planes(const Pooling p, Range planes) {
  const PoolAxis &deep = p.deep, &down = p.down, &across = p.across;
  const Index volume = deep.input * down.input * across.input, total = p.planes * volume;
  const Index outputs = deep.output * down.output * across.output, end = planes.end * outputs;
  const Vector lowest = -std::numeric_limits<float>::infinity() - Vector{};
  const std::int32_t width = across.input;
  typedef std::uint32_t Unsigned __attribute__((vector_size(4 * kLanes)));
  Mask steps;
  for (int lane = 0; lane < kLanes; ++lane) steps[lane] = lane * across.stride;
  std::vector<std::int32_t> first_inside(round_up(across.output, kLanes));
  for (Index x = 0; x < across.output; ++x) first_inside[x] = across.first_inside(x);

  // A row's last vector may spill into later rows, which are written afterwards, up to `end`.
  const auto pool_vector = [&](Index plane, Range slices, Range rows, Index x,
                               Index at) ALWAYS_INLINE {
    const auto place = [&](Index z, Index y) { return std::int32_t((z * down.input + y) * width); };
    Vector best = lowest;
    Mask where = load<Mask>(&first_inside[x]) + place(slices.begin, rows.begin);
    const Index left = across.first_tap(x), right = left + across.span();
    for (Index z = slices.begin; z < slices.end; z += deep.dilation)
      for (Index y = rows.begin; y < rows.end; y += down.dilation)
        for (Index column = left; column < right; column += across.dilation) {
          const Mask columns = steps + std::int32_t(column);
          Vector value = load_tap<stride>(p, plane * volume + place(z, y) + column, total);
          value = Unsigned(columns) < std::uint32_t(width) ? value : lowest;
          if (with_indices) {
            where = value > best ? columns + place(z, y) : where;
            where = value != value ? columns + place(z, y) : where;
          }
          best = value > best ? value : best;
          best = value != value ? value : best;
        }
    if (at + kLanes <= end) store(p.output + at, best);
    else std::memcpy(p.output + at, &best, (end - at) * sizeof(float));
    if (!with_indices) return;
    typedef Index Wide __attribute__((vector_size(sizeof(Index) * kLanes)));
    const Wide wide = __builtin_convertvector(where, Wide);
    if (at + kLanes <= end) std::memcpy(p.indices + at, &wide, sizeof wide);
    else std::memcpy(p.indices + at, &wide, (end - at) * sizeof(Index));
  };
  for (Index plane = planes.begin, at = plane * outputs; plane < planes.end; ++plane)
    for (Index z = 0; z < deep.output; ++z)
      for (Index y = 0; y < down.output; ++y, at += across.output) {
        const Range slices = deep.inside(z), rows = down.inside(y);
        for (Index x = 0; x < across.output; x += kLanes)
          pool_vector(plane, slices, rows, x, at + x);
      }
}

inline void max_pool(const Pooling& p) {
  const Index tasks = std::min(p.planes, 4 * p.threads);
  for_each_task<NoScratch>(tasks, p.threads, [&](Index task, NoScratch&) {
    with_constant<3>(p.across.stride, [&](auto stride) {
      if (p.indices) pool_planes<true, stride>(p, share(p.planes, tasks, task));
      else pool_planes<false, stride>(p, share(p.planes, tasks, task));
    });
  });
}

// A linear map of NCHW planes that acts on each axis by a few taps, such as an average pool or
// bilinear upsampling, and its transpose. A tile's "pixels" are planes.
#pragma once

#include "lanes.h"

struct AxisTaps {
  Index input, output, count;
  const Sums::Entry* entries;  // [output, count], within `count` places that never move back.

  // Calls body(place, factor) for those that lie inside the input.
  template <class Body>
  INLINE void for_each(Index at, const Body& body) const {
    for (const Sums::Entry* tap = entries + at * count; tap < entries + (at + 1) * count; ++tap)
      if (tap->source >= 0 && tap->source < input) body(tap->source, tap->factor);
  }
};

struct Resampling {
  float *input, *output;
  Index planes, threads;
  AxisTaps down, across;
};

class Resampler {
 public:
  void forward(const Resampling& p, Range planes) {
    const Index width = p.across.input, count = p.down.count;
    const auto [ring, sums] = select(p, planes, count + 1);
    const Tiles row{ring(count * width)};
    const auto place = [=, ring = ring](Index source) { return ring(source % count * width); };
    Index loaded = 0;
    std::vector<std::pair<Tiles, float>> sources;
    for (Index y = 0; y < p.down.output; ++y) {
      sources.clear();
      p.down.for_each(y, [&](Index source, float scale) {
        sources.push_back({{place(source)}, scale});
        if (source < loaded) return;
        copy_lanes<kForward>(inputs_, lanes_, source * width, width, {place(source)});
        loaded = source + 1;
      });
      for (Index x = 0; x < width; ++x)
        set_to_sum(row(x), [&](const auto& add) ALWAYS_INLINE {
          for (const auto& [tiles, scale] : sources) add(tiles(x), scale);
        });
      for (Index x = 0; x < p.across.output; ++x)
        set_to_sum(sums(x), [&](const auto& add) ALWAYS_INLINE {
          p.across.for_each(x, [&](Index at, float by) ALWAYS_INLINE { add(row(at), by); });
        });
      copy_lanes<kBackward>(outputs_, lanes_, y * p.across.output, p.across.output, sums);
    }
  }

  void backward(const Resampling& p, Range planes) {
    const auto [ring, row] = select(p, planes, p.down.count);
    const Index width = p.across.input;
    std::vector<Tiles> sums;
    std::vector<float> scales;
    Index done = 0;
    const auto flush_before = [&, ring = ring](Index end) {
      for (; done < std::min(end, p.down.input); ++done)
        flush(inputs_, done, width, {ring(done % p.down.count * width)});
    };
    for (Index y = 0; y < p.down.output; ++y) {
      flush_before(p.down.entries[y * p.down.count].source);
      sums.clear(), scales.clear();
      p.down.for_each(y, [&, ring = ring](Index source, float scale) {
        sums.push_back({ring(source % p.down.count * width)}), scales.push_back(scale);
      });
      copy_lanes<kForward>(outputs_, lanes_, y * p.across.output, p.across.output, row);
      for (Index x = 0; x < p.across.output; ++x)
        for (std::size_t i = 0; i < sums.size(); ++i)
          p.across.for_each(
              x, [&, row = row](Index at, float by) { add(row(x), scales[i] * by, sums[i](at)); });
    }
    flush_before(p.down.input);
  }

 private:
  // Zeros for some rows of the input and for one of the output.
  std::pair<Tiles, Tiles> select(const Resampling& p, Range planes, Index rows) {
    lanes_ = planes.size();
    for (Index i = 0; i < lanes_; ++i) {
      inputs_[i] = p.input + (planes.begin + i) * p.down.input * p.across.input;
      outputs_[i] = p.output + (planes.begin + i) * p.down.output * p.across.output;
    }
    const Index floats = (rows * p.across.input + p.across.output) * kTilePixels;
    const Tiles tiles{buffer_.reserve(floats)};
    std::fill_n(tiles.data, floats, 0.0f);
    return {tiles, {tiles(rows * p.across.input)}};
  }

  void flush(float* const* planes, Index row, Index width, Tiles sums) const {
    copy_lanes<kBackward>(planes, lanes_, row * width, width, sums);
    std::fill(sums.data, sums(width), 0.0f);
  }

  // terms(add) calls add(tile, factor) for each term.
  template <class Terms>
  static INLINE void set_to_sum(float* to, const Terms& terms) {
    Vector total[kTileVectors] = {};
    terms([&](const float* from, float factor) ALWAYS_INLINE {
      UNROLL_FOR (int v = 0; v < kTileVectors; ++v)
        total[v] += load<Vector>(from + v * kLanes) * factor;
    });
    UNROLL_FOR (int v = 0; v < kTileVectors; ++v) store(to + v * kLanes, total[v]);
  }

  static INLINE void add(const float* from, float factor, float* to) {
    UNROLL_FOR (int v = 0; v < kTilePixels; v += kLanes)
      store(to + v, load<Vector>(to + v) + load<Vector>(from + v) * factor);
  }

  Index lanes_;
  float *inputs_[kTilePixels], *outputs_[kTilePixels];
  Buffer buffer_;
};

// With no taps across, as along the depth of a volume, whole rows are summed.
struct RowMixer {
  template <Direction direction>
  void mix(const Resampling& p, Index plane) const {
    const Index width = p.across.input;
    float* input = p.input + plane * p.down.input * width;
    if (direction == kBackward) std::fill_n(input, p.down.input * width, 0.0f);
    for (Index y = 0; y < p.down.output; ++y) {
      float* output = p.output + (plane * p.down.output + y) * width;
      if (direction == kForward) std::fill_n(output, width, 0.0f);
      p.down.for_each(y, [&](Index source, float factor) {
        if (direction == kForward) add(input + source * width, factor, output, width);
        else add(output, factor, input + source * width, width);
      });
    }
  }

  static INLINE void add(const float* from, float factor, float* to, Index count) {
    Index i = 0;
    for (; i + kLanes <= count; i += kLanes)
      store(to + i, load<Vector>(to + i) + load<Vector>(from + i) * factor);
    for (; i < count; ++i) to[i] += from[i] * factor;
  }
};

template <Direction direction>
void resample(const Resampling& p) {
  if (p.across.count == 0)
    return for_each_task<RowMixer>(
        p.planes, p.threads, [&](Index plane, RowMixer& mixer) { mixer.mix<direction>(p, plane); });
  // In sets that are transposed together.
  const Index size = p.planes >= kLanes * p.threads ? kLanes : 4, sets = ceil_div(p.planes, size);
  const Index tasks = std::min(sets, round_up(ceil_div(size * sets, kTilePixels), p.threads));
  for_each_task<Resampler>(tasks, p.threads, [&](Index task, Resampler& resampler) {
    const Range some = share(sets, tasks, task);
    const Range planes = Range{size * some.begin, size * some.end}.within(p.planes);
    if (direction == kForward) resampler.forward(p, planes);
    else resampler.backward(p, planes);
  });
}

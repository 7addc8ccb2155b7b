// Runs the plan's programs, forwards or transposed, on one tile of pixels at a time.
#pragma once

#include <tuple>
#include <vector>

#include "butterflies.h"
#include "transpose.h"
#include "workers.h"

enum Direction { kForward, kBackward };

// Tiles that follow each other, in scratch that stays in L1.
struct Tiles {
  float* data;
  INLINE float* operator()(Index slot) const { return data + slot * kTilePixels; }
};

// Calls body(a run, its rows' length). A short length is a compile-time constant.
template <class Body>
INLINE void for_each_run(const Sums& sums, const Body& body) {
  for (const Sums::Run* run = sums.runs; run < sums.runs + sums.run_count; ++run)
    if (run->length == 0 || run->length > 8) body(run->rows, run->length);
    else with_constant<8>(run->length, [&](auto length) ALWAYS_INLINE { body(run->rows, length); });
}

// to(row) = the row's sum of factor * from(source), for one tile.
template <class From, class To>
__attribute__((noinline)) void add_up(const Sums& sums, From from, To to) {
  const Sums::Entry* entry = sums.entries;
  Table target = sums.targets;
  for_each_run(sums, [&](Index rows, auto length) ALWAYS_INLINE {
    const int count = length;
    // Two rows at a time, so that their chains of additions overlap.
    const auto add_rows = [&](Index, auto together) ALWAYS_INLINE {
      constexpr int height = together;
      float* places[height];
      Vector totals[height][kTileVectors];
      UNROLL_FOR (int r = 0; r < height; ++r) {
        places[r] = opaque(to(*target++));
        UNROLL_FOR (int v = 0; v < kTileVectors; ++v) totals[r][v] = -Vector{};
      }
      _Pragma("GCC unroll 8") for (int i = 0; i < count; ++i)
          UNROLL_FOR (int r = 0; r < height; ++r) {
        const auto [source, factor] = entry[r * count + i];
        const float* values = opaque(from(source));
        UNROLL_FOR (int v = 0; v < kTileVectors; ++v)
          totals[r][v] += load<Vector>(values + v * kLanes) * factor;
      }
      entry += height * count;
      UNROLL_FOR (int r = 0; r < height; ++r)
        UNROLL_FOR (int v = 0; v < kTileVectors; ++v) store(places[r] + v * kLanes, totals[r][v]);
    };
    in_steps<2>(rows, add_rows);
  });
}

// What a row's sum starts from, and the least that it may come to.
struct Extras {
  float constant = 0;
  const float* plane = nullptr;
  float least = -__builtin_inff();
};

// The same for whole planes of a tile or more, with extras(row).
template <class From, class To, class ExtrasOf>
__attribute__((noinline)) void add_up_planes(const Sums& sums, From from, To to, ExtrasOf extras,
                                             Index pixels) {
  constexpr Index kStrip = 8 * kTilePixels;  // All of a field's strips stay in L1.
  constexpr int kMostTerms = 8;
  const Index whole_tiles = pixels - pixels % kTilePixels;
  for (Index first = 0, end; first < pixels; first = end) {
    end = first < whole_tiles ? std::min(first + kStrip, whole_tiles) : pixels;
    first = std::min(first, pixels - kTilePixels);  // The last tile overlaps the one before it.
    const Sums::Entry* entry = sums.entries;
    Table target = sums.targets;
    const auto add_some = [&](auto some, float* place, Extras extra) ALWAYS_INLINE {
      constexpr int count = some;
      const float* sources[count + 1];
      Vector factors[count + 1];
      UNROLL_FOR (int i = 0; i < count; ++i, ++entry)
        sources[i] = from(entry->source), factors[i] = entry->factor - Vector{};
      const Vector constant = extra.constant - Vector{}, least = extra.least - Vector{};
      for (Index pixel = first; pixel < end; pixel += kTilePixels) {
        for (int at = 0; at < kTilePixels; at += kLineFloats)
          __builtin_prefetch(place + kStrip + pixel + at, 1);
        Vector total[kTileVectors];
        UNROLL_FOR (int v = 0; v < kTileVectors; ++v) total[v] = constant;
        if (extra.plane)
          UNROLL_FOR (int v = 0; v < kTileVectors; ++v)
            total[v] += load<Vector>(extra.plane + pixel + v * kLanes);
        UNROLL_FOR (int i = 0; i < count; ++i)
          UNROLL_FOR (int v = 0; v < kTileVectors; ++v)
            total[v] += load<Vector>(sources[i] + pixel + v * kLanes) * factors[i];
        UNROLL_FOR (int v = 0; v < kTileVectors; ++v)  // A NaN stays.
          store(place + pixel + v * kLanes, least > total[v] ? least : total[v]);
      }
    };
    for (const Sums::Run* run = sums.runs; run < sums.runs + sums.run_count; ++run)
      for (Index rows = run->rows; rows; --rows, ++target) {
        float* place = to(*target);
        Extras extra = extras(*target);
        Index left = run->length;
        for (; left > kMostTerms; left -= kMostTerms, extra = {0, place, extra.least})
          add_some(std::integral_constant<int, kMostTerms>{}, place, {extra.constant, extra.plane});
        with_constant<kMostTerms + 1>(left + 1, [&](auto more) ALWAYS_INLINE {
          add_some(std::integral_constant<int, more - 1>{}, place, extra);
        });
      }
  }
}

// Sets `second` from `first`, or `first` from `second` by the transpose.
template <Direction direction, class First, class Second>
INLINE void apply(const Map& map, const First& first, const Second& second) {
  if constexpr (direction == kForward) add_up(map.forward, first, second);
  else add_up(map.backward, second, first);
}

constexpr auto kFromZero = [](Index) { return Extras{}; };

// Arrays that lie a fixed distance apart.
struct Planes {
  float* data;
  Index spacing;

  INLINE float* operator()(Index plane) const { return data + plane * spacing; }
  Planes from(Index plane, Index pixel = 0) const { return {(*this)(plane) + pixel, spacing}; }
};

// Sets the second planes from the first, or the first from the second by the transpose.
template <Direction direction, class First, class Second>
INLINE void apply(const Map& map, const First& first, const Second& second, Index pixels) {
  if constexpr (direction == kForward) add_up_planes(map.forward, first, second, kFromZero, pixels);
  else add_up_planes(map.backward, second, first, kFromZero, pixels);
}

// Where a tap lies, from a pixel's own place in a plane, and the pixels for which it is inside.
struct Tap {
  Index offset;
  const std::int32_t* mask;
};

// The terms of some fields, as planes: product by product, and field by field within a product.
class Terms {
 public:
  void arrange(const Tables& plan, const InputKind& kind, Index fields, Index spacing) {
    starts_.assign(1, 0);
    for (Index r = 0; r < plan.products; ++r)  // An odd count spreads them over the cache's sets.
      starts_.push_back(starts_.back() + (fields * kind.terms[r] | 1) * spacing);
    offsets_.clear();
    for (Index field = 0; field < fields; ++field)
      for (Index r = 0; r < plan.products; ++r)
        for (Index term = 0; term < kind.terms[r]; ++term)
          offsets_.push_back(starts_[r] + (field * kind.terms[r] + term) * spacing);
    per_field_ = offsets_.size() / fields, spacing_ = spacing;
  }

  Index spacing() const { return spacing_; }
  Index floats() const { return starts_.back(); }
  Index start(Index product) const { return starts_[product]; }
  const Index* of_field(Index field) const { return offsets_.data() + field * per_field_; }

 private:
  std::vector<Index> starts_, offsets_;
  Index per_field_, spacing_;
};

// A program, bound to the layout of the planes that it reads.
class Runner {
 public:
  void bind(const Tables& plan, const InputKind& kind, const Program& program, const Tap* taps,
            Index spacing) {
    program_ = &program;
    size_ = kind.size, taps_ = plan.taps, spacing_ = spacing;
    per_channel_ = program.modes.forward.rows ? program.modes.forward.rows : plan.taps;
    Index most = 0;
    for (Index i = 0; i < program.stage_count; ++i)
      most = std::max(most, program.stages[i].channels);
    folded_ = buffer_.reserve((most * (taps_ + per_channel_) + 1) * kTilePixels);
    modes_ = program.modes.forward.rows ? folded_ + most * taps_ * kTilePixels : folded_;
    sources_.clear();
    for_each_butterfly(program, [&](auto butterfly, const Butterflies& groups) {
      Table record = groups.records;
      for (Index i = 0; i < groups.count; ++i)
        for (int n = 0; n < butterfly.kInputs; ++n, record += 2)
          sources_.push_back({record[0] * spacing + taps[record[1]].offset, taps[record[1]].mask});
    });
    by_slice_.resize(program.stage_count ? taps_ : 0);
    std::iota(by_slice_.begin(), by_slice_.end(), 0);
    std::sort(by_slice_.begin(), by_slice_.end(), [&](Index a, Index b) {
      return std::tie(sources_[a].mask, sources_[a].offset) <
             std::tie(sources_[b].mask, sources_[b].offset);
    });
  }

  // From one tile of some fields' planes to their terms. Backwards, it adds to the planes.
  template <Direction direction>
  void run(float* planes, Index fields, Index pixel, const Terms& layout, float* terms) const {
    if (!program_->stage_count)
      return transform<direction>(planes, fields, pixel, terms, layout.spacing(), layout.start(1));
    for (Index field = 0; field < fields; ++field)
      couple<direction>(planes + field * size_ * spacing_, pixel, layout.of_field(field), terms);
  }

 private:
  template <Direction direction>
  __attribute__((noinline)) void couple(float* planes, Index pixel, const Index* offsets,
                                        float* terms) const {
    const auto term = [=](Index slot) { return terms + offsets[slot]; };
    planes += pixel;
    for (Index i = 0; i < program_->stage_count; ++i) {
      const auto& [channels, coupling] = program_->stages[i];
      if (direction == kForward) fold(planes, channels, folded_, pixel);
      else apply<direction>(coupling, Tiles{modes_}, term);
      for (Index c = 0; c < channels; ++c) {
        const Tiles modes{modes_ + c * per_channel_ * kTilePixels};
        const Tiles folded{folded_ + c * taps_ * kTilePixels};
        if (modes_ != folded_) apply<direction>(program_->modes, folded, modes);
        if (direction == kBackward) unfold(folded.data);
      }
      if (direction == kForward) apply<direction>(coupling, Tiles{modes_}, term);
      else scatter(folded_, channels, planes, pixel);
      planes += channels * spacing_;
    }
  }

  INLINE void fold(const float* planes, Index channels, float* folded, Index pixel) const {
    const Tap* source = sources_.data();
    const Index spacing = spacing_, step = taps_ * kTilePixels;
    for_each_butterfly(*program_, [&](auto butterfly, const Butterflies& groups) ALWAYS_INLINE {
      constexpr int size = butterfly.kInputs;
      if constexpr (size == butterfly.kOutputs)
        for (Index i = groups.count; i; --i, source += size, folded += size * kTilePixels) {
          const float* cells[size];
          Mask masks[size][kTileVectors];
          UNROLL_FOR (int n = 0; n < size; ++n) {
            cells[n] = planes + source[n].offset;
            UNROLL_FOR (int v = 0; v < kTileVectors; ++v)
              masks[n][v] = load<Mask>(source[n].mask + pixel + v * kLanes);
          }
          float* to = folded;
          for (Index c = channels, at = 0; c; --c, at += spacing, to += step)
            UNROLL_FOR (int v = 0; v < kTileVectors; ++v) {
              Vector u[size], f[size];
              UNROLL_FOR (int n = 0; n < size; ++n)
                u[n] = keep(load<Vector>(cells[n] + at + v * kLanes), masks[n][v]);
              butterfly.forward(u, f);
              UNROLL_FOR (int n = 0; n < size; ++n) store(to + n * kTilePixels + v * kLanes, f[n]);
            }
        }
    });
  }

  INLINE void unfold(float* folded) const {
    for_each_butterfly(*program_, [&](auto butterfly, const Butterflies& groups) ALWAYS_INLINE {
      constexpr int size = butterfly.kInputs;
      if constexpr (size == butterfly.kOutputs)
        for (Index i = 0; i < groups.count; ++i, folded += size * kTilePixels)
          UNROLL_FOR (int v = 0; size > 1 && v < kTilePixels; v += kLanes) {
            Vector f[size], u[size];
            UNROLL_FOR (int n = 0; n < size; ++n) f[n] = load<Vector>(folded + n * kTilePixels + v);
            butterfly.backward(f, u);
            UNROLL_FOR (int n = 0; n < size; ++n) store(folded + n * kTilePixels + v, u[n]);
          }
    });
  }

  // A channel's taps overlap, and a load waits for a store that covers part of it. So this goes
  // through the channels for each tap, and not through the taps for each channel.
  INLINE void scatter(const float* spread, Index channels, float* planes, Index pixel) const {
    for (const Index place : by_slice_) {
      const Tap& tap = sources_[place];
      Mask masks[kTileVectors];
      UNROLL_FOR (int v = 0; v < kTileVectors; ++v)
        masks[v] = load<Mask>(tap.mask + pixel + v * kLanes);
      const float* from = spread + place * kTilePixels;
      float* to = planes + tap.offset;
      for (Index c = 0; c < channels; ++c, from += taps_ * kTilePixels, to += spacing_)
        UNROLL_FOR (int v = 0; v < kTileVectors; ++v)
          store(to + v * kLanes,
                load<Vector>(to + v * kLanes) + keep(load<Vector>(from + v * kLanes), masks[v]));
    }
  }

  // For a direct program. Each butterfly gives one term of each product. Those lie `step` apart,
  // and the next butterfly's lie `spacing` further on. A butterfly's addresses serve every field.
  template <Direction direction>
  __attribute__((noinline)) void transform(float* planes, Index fields, Index pixel, float* first,
                                           Index spacing, Index step) const {
    const Tap* source = sources_.data();
    const Index per_field = size_ * spacing_, terms_per_field = taps_ * spacing;
    for_each_butterfly(*program_, [&](auto butterfly, const Butterflies& groups) ALWAYS_INLINE {
      constexpr int inputs = butterfly.kInputs, outputs = butterfly.kOutputs;
      const Tap* end = opaque(source + groups.count * inputs);
      for (; source < end; source += inputs, first += spacing) {
        float* cells[inputs];
        Mask masks[inputs][kTileVectors];
        UNROLL_FOR (int n = 0; n < inputs; ++n) {
          cells[n] = opaque(planes + pixel + source[n].offset);
          UNROLL_FOR (int v = 0; v < kTileVectors; ++v)
            masks[n][v] = load<Mask>(source[n].mask + pixel + v * kLanes);
        }
        float* terms = first;
        for (Index at = 0; at < fields * per_field; at += per_field, terms += terms_per_field)
          UNROLL_FOR (int v = 0; v < kTileVectors; ++v) {
            Vector u[inputs], f[outputs];
            float* place = terms + v * kLanes;
            if constexpr (direction == kForward) {
              UNROLL_FOR (int n = 0; n < inputs; ++n)
                u[n] = keep(load<Vector>(cells[n] + at + v * kLanes), masks[n][v]);
              butterfly.forward(u, f);
              UNROLL_FOR (int m = 0; m < outputs; ++m, place = opaque(place + step))
                store(place, f[m]);
            } else {
              UNROLL_FOR (int m = 0; m < outputs; ++m, place = opaque(place + step))
                f[m] = load<Vector>(place);
              butterfly.backward(f, u);
              // One at a time: a masked lane may lie in another channel's plane.
              UNROLL_FOR (int n = 0; n < inputs; ++n)
                store(cells[n] + at + v * kLanes,
                      load<Vector>(cells[n] + at + v * kLanes) + keep(u[n], masks[n][v]));
            }
          }
      }
    });
  }

  const Program* program_;
  Index size_, taps_, spacing_, per_channel_;
  std::vector<Tap> sources_;
  std::vector<Index> by_slice_;  // Their places, so that neighbours lie in different slices.
  Buffer buffer_;
  float *folded_, *modes_;
};

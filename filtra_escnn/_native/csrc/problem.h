// What the caller describes. native.py mirrors these structs, and programs.py fills the plan.
//
// A layer is a few independent matrix products. Each input field gives each product some terms,
// which a program makes from the field's channels and taps. Each output field takes some of each
// product's rows, and adds them up into its channels.
#pragma once

#include <algorithm>
#include <numeric>

#include "simd.h"

using Table = const std::int32_t*;

// A sparse matrix. Rows of one length stand together, so that their loop can be unrolled.
struct Sums {
  struct Run {
    std::int32_t rows, length;
  };
  struct Entry {
    std::int32_t source;
    float factor;
  };
  Index rows, run_count;
  const Run* runs;
  Table targets;  // [rows]: the number of each.
  const Entry* entries;
};

struct Map {
  Sums forward, backward;  // A matrix and its transpose. With no rows, the step is left out.
};

// Groups of taps that one butterfly transforms: `count` records of (channel, tap) pairs.
struct Butterflies {
  Index count;
  Table records;
};

enum ButterflyKind { kOne, kTwo, kFour, kEight, kC4, kD4, kButterflyKinds };

// A few of a field's channels, whose modes make some of the terms alone, and fit in L1.
struct Stage {
  Index channels;
  Map coupling;  // Their modes, to those terms.
};

// From an input field to its terms.
struct Program {
  Map mix;  // The channels, to irreps. Once for each pixel.
  Butterflies taps[kButterflyKinds];
  Map modes;          // One channel's transformed taps, to its modes.
  Index stage_count;  // With none, the butterflies span the channels, and give the terms.
  const Stage* stages;
};

struct InputKind {
  Index fields, size;
  Table channels;  // [fields, size]
  Table terms;     // [products], for one field
  Program on_images, on_filters;
};

struct OutputKind {
  Index fields, size;
  Table channels;  // [fields, size]
  Index slots;     // The rows that one field takes.
  Table products;  // [slots]
  Table starts;    // [slots]: the first field's row in that product. The other fields' follow.
  Map collect;     // The slots, to the channels.
  Index generators;
  Table filter_rows;    // [fields, generators]: the rows of the filter that determine the rest.
  Table weight_starts;  // [slots + 1]: the entries that make each slot's weight,
  const Sums::Entry* weights;  // from the terms of (generator, product).
};

// The tables describe one of the layer's groups.
struct Tables {
  Index taps, groups, in_size, out_size, filter_rows;
  Index products;
  Table rows;  // [products]
  Index input_kinds, output_kinds;
  const InputKind* inputs;
  const OutputKind* outputs;
};

// Every image is a volume. A planar one is a stack of slices that have one row each.
enum { kSlices, kRows, kColumns, kAxes };

// A tensor without gaps, whose channels come first or last.
struct Images {
  float* data;
  Index channels_last, channels, sides[kAxes];

  Index pixels() const { return sides[kSlices] * sides[kRows] * sides[kColumns]; }
};

struct Range {
  Index begin, end;

  Index size() const { return std::max<Index>(end - begin, 0); }
  Range within(Index limit) const {
    const Index first = std::clamp<Index>(begin, 0, limit);
    return {first, std::clamp(end, first, limit)};
  }
};

// A strided input is split into phases. Output cell i reads, through tap t, cell i + shift(t) of
// phase(t).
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

struct Convolving {
  const Tables* plan;
  Images input, output;
  float* filter;  // [rows, in_size, taps]
  float* packed;  // The same, as the products read it.
  // The forward pass adds these two, unless they are null, and may then apply a ReLU.
  const float* bias;
  Images residual;
  Index rectifies;
  Index batch, threads;
  Axis axes[kAxes];

  // Of each phase of the input.
  Index cells(int axis) const { return ceil_div(input.sides[axis], axes[axis].stride); }
};

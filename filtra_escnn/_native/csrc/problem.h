// What the caller describes. native.py mirrors these structs, and programs.py fills the plan.
//
// A layer is a few independent matrix products. Each input field gives each product some terms,
// which a program makes from the field's channels and taps. Each output field takes some of each
// product's rows, and adds them up into its channels.
#pragma once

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

enum ButterflyKind { kOne, kTwo, kFour, kC4, kD4, kButterflyKinds };

// From an input field to its terms.
struct Program {
  Map mix;  // The channels, to irreps. Once for each pixel.
  Butterflies taps[kButterflyKinds];
  Map modes;        // One channel's transformed taps, to its modes.
  Map coupling;     // All the channels' modes, to terms.
  Map sums;         // In place: the terms that `coupling` leaves out, from two others each.
  Index is_direct;  // The butterflies span the channels, and give the terms themselves.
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
  Index kernel_size, dilation, groups, in_size, out_size, filter_rows;
  Index products;
  Table rows;  // [products]
  Index input_kinds, output_kinds;
  const InputKind* inputs;
  const OutputKind* outputs;

  Index taps() const { return kernel_size * kernel_size; }
  Index span() const { return dilation * (kernel_size - 1) + 1; }
};

// A dense NCHW or NHWC tensor.
struct Images {
  float* data;
  Index channels, height, width, channels_last;
};

struct Convolving {
  const Tables* plan;
  Images input, output;
  float* filter;      // [rows, in_size, taps]
  float* packed;      // The same, as the products read it.
  const float* bias;  // May be null.
  Index batch, stride_y, stride_x, padding_y, padding_x, threads;
};

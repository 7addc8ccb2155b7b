// What the caller describes. native.py mirrors these structs and has checked every field.
#pragma once

#include "simd.h"

constexpr int kMaxKernelSize = 7;
constexpr int kMaxTaps = kMaxKernelSize * kMaxKernelSize;

// One side of the convolution: a dense NCHW or NHWC tensor, and its channel table.
struct Images {
  float* data;
  const std::int32_t* table;  // [order, orbits]: the channel to which h sends channel [0, m]
  Index orbits, height, width, channels_last;
};

struct Problem {
  Images input, output;
  float* rows;
  const float* bias;  // may be null
  Index order, batch, kernel_size, stride_y, stride_x, padding_y, padding_x, threads;

  int taps() const { return int(kernel_size * kernel_size); }
};

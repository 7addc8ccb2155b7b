// Batch normalisation of [batch, fields, length] by its own statistics.
//
// torch adds the numbers up one at a time, in double precision. The sums here are doubles too, so
// their order all but never shows in a float, and every other step is rounded as torch rounds it.
#pragma once

#include <cmath>

#include "workers.h"

struct Normalising {
  const float* input;
  float *output, *mean, *inverse_deviation;
  const float *weight, *bias;              // May be null,
  float *running_mean, *running_variance;  // and so may these.
  Index batch, fields, length, threads;
  double momentum, eps;
};

// The sum of term(x) over one field. `term` takes a float or a vector of them.
template <class Term>
INLINE double field_sum(const Normalising& p, Index field, const Term& term) {
  typedef double Doubles __attribute__((vector_size(sizeof(Vector))));
  constexpr int kSums = 4, kWidth = kLanes / 2;
  Doubles sums[kSums] = {};
  double total = 0;
  for (Index n = 0; n < p.batch; ++n) {
    const float* x = p.input + (n * p.fields + field) * p.length;
    Index i = 0;
    for (; i + kSums * kWidth <= p.length; i += kSums * kWidth)
      UNROLL_FOR (int s = 0; s < kSums; ++s)
        sums[s] += __builtin_convertvector(term(load<HalfVector>(x + i + s * kWidth)), Doubles);
    for (; i < p.length; ++i) total += term(x[i]);
  }
  for (const Doubles& sum : sums)
    for (int lane = 0; lane < kWidth; ++lane) total += sum[lane];
  return total;
}

// Moves a running statistic. Each product is rounded, and not fused with the addition.
template <class T>
void track(float& running, T value, float momentum) {
  const volatile T added = momentum * value;
  const volatile float kept = (1 - momentum) * running;
  running = added + kept;
}

inline void normalise_field(const Normalising& p, Index field) {
  const Index count = p.batch * p.length;
  const float mean = field_sum(p, field, [](auto x) { return x; }) / count;
  const float squares = field_sum(p, field, [=](auto x) { return (x - mean) * (x - mean); });
  const float inverse = 1 / std::sqrt(squares / count + p.eps);
  p.mean[field] = mean, p.inverse_deviation[field] = inverse;
  if (p.running_mean) {
    track<float>(p.running_mean[field], mean, p.momentum);
    track<double>(p.running_variance[field], squares / (count - 1), p.momentum);
  }
  const float scale = p.weight ? inverse * p.weight[field] : inverse;
  const float shift = (p.bias ? p.bias[field] : 0.0f) - mean * scale;
  for (Index n = 0; n < p.batch; ++n) {
    const Index start = (n * p.fields + field) * p.length;
    for (Index i = start; i < start + p.length; ++i) p.output[i] = p.input[i] * scale + shift;
  }
}

inline void batch_norm(const Normalising& p) {
  for_each_task<NoScratch>(p.fields, p.threads,
                           [&](Index field, NoScratch&) { normalise_field(p, field); });
}

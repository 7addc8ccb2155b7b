// Small transforms of a few taps, with additions only. `backward` is the transpose of `forward`.
#pragma once

#include "problem.h"

// The Fourier transform of a product of up to three groups of two.
template <int size>
struct Hadamard {
  static constexpr int kInputs = size, kOutputs = size;

  static INLINE void forward(const Vector* u, Vector* f) {
    if constexpr (size == 1) {
      f[0] = u[0];
    } else {
      constexpr int half = size / 2;
      Vector low[half], high[half];
      Hadamard<half>::forward(u, low), Hadamard<half>::forward(u + half, high);
      UNROLL_FOR (int i = 0; i < half; ++i) f[i] = low[i] + high[i], f[half + i] = low[i] - high[i];
    }
  }

  static INLINE void backward(const Vector* f, Vector* u) { forward(f, u); }
};

// That of C4, and then the sums that Gauss's three products need.
struct C4 {
  static constexpr int kInputs = 4, kOutputs = 5;

  static INLINE void forward(const Vector* u, Vector* f) {
    const Vector even = u[0] + u[2], odd = u[1] + u[3], x = u[0] - u[2], y = u[1] - u[3];
    f[0] = even + odd, f[1] = even - odd, f[2] = x + y, f[3] = y, f[4] = x;
  }

  static INLINE void backward(const Vector* f, Vector* u) {
    const Vector even = f[0] + f[1], odd = f[0] - f[1], x = f[2] + f[4], y = f[2] + f[3];
    u[0] = even + x, u[1] = odd + y, u[2] = even - x, u[3] = odd - y;
  }
};

// That of D4, whose element 4 f + r is R^r F^f, and then the sums that Strassen's seven need.
struct D4 {
  static constexpr int kInputs = 8, kOutputs = 11;

  static INLINE void forward(const Vector* u, Vector* f) {
    const Vector a = u[0] + u[2], b = u[1] + u[3], c = u[4] + u[6], d = u[5] + u[7];
    const Vector sum = a + b, flipped_sum = c + d, gap = a - b, flipped_gap = c - d;
    f[0] = sum + flipped_sum, f[1] = sum - flipped_sum;
    f[2] = gap + flipped_gap, f[3] = gap - flipped_gap;
    const Vector x = u[0] - u[2], y = u[1] - u[3], flipped_x = u[4] - u[6], flipped_y = u[5] - u[7];
    const Vector m11 = x + flipped_x, m12 = flipped_y - y, m21 = flipped_y + y, m22 = x - flipped_x;
    f[4] = m11 + m22, f[5] = m21 + m22, f[6] = m11, f[7] = m22;
    f[8] = m11 + m12, f[9] = m21 - m11, f[10] = m12 - m22;
  }

  static INLINE void backward(const Vector* f, Vector* u) {
    const Vector m11 = f[4] + f[6] + f[8] - f[9], m12 = f[8] + f[10];
    const Vector m21 = f[5] + f[9], m22 = f[4] + f[5] + f[7] - f[10];
    const Vector x = m11 + m22, y = m21 - m12, flipped_x = m11 - m22, flipped_y = m21 + m12;
    const Vector sum = f[0] + f[1], flipped_sum = f[0] - f[1];
    const Vector gap = f[2] + f[3], flipped_gap = f[2] - f[3];
    const Vector a = sum + gap, b = sum - gap;
    const Vector c = flipped_sum + flipped_gap, d = flipped_sum - flipped_gap;
    u[0] = a + x, u[1] = b + y, u[2] = a - x, u[3] = b - y;
    u[4] = c + flipped_x, u[5] = d + flipped_y, u[6] = c - flipped_x, u[7] = d - flipped_y;
  }
};

// Calls body(butterfly, its groups of taps) for each kind.
template <class Body>
INLINE void for_each_butterfly(const Program& program, const Body& body) {
  body(Hadamard<1>{}, program.taps[kOne]);
  body(Hadamard<2>{}, program.taps[kTwo]);
  body(Hadamard<4>{}, program.taps[kFour]);
  body(Hadamard<8>{}, program.taps[kEight]);
  body(C4{}, program.taps[kC4]);
  body(D4{}, program.taps[kD4]);
}

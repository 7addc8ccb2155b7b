// The group convolution y[g] = sum_h u[g h] w[h] over C4 and D4, as a few independent products:
//
//   y = collect<kOutput>(spread<kInput>(u) * spread<kWeight>(w) * scale)
//
// `spread` is the real Fourier transform, followed by the sums that a fast product of the 2x2 block
// needs. `collect` is its transpose. Element 4 f + r is R^r F^f.
#pragma once

#include "simd.h"

enum Operand { kInput, kWeight, kOutput };

struct C4 {
  static constexpr int kOrder = 4, kScalars = 2, kProducts = 5;
  // u conj(w) in three real products. The columns are the real and the imaginary part.
  static constexpr int kBlock[3][3][2] = {
      {{1, 1}, {0, 1}, {1, 0}},
      {{1, 0}, {-1, 1}, {1, 1}},
      {{1, 1}, {1, 0}, {0, -1}},
  };

  template <class T>
  static INLINE void transform(const T* u, T* f) {
    const T even = u[0] + u[2], odd = u[1] + u[3];
    f[0] = even + odd, f[1] = even - odd, f[2] = u[0] - u[2], f[3] = u[1] - u[3];
  }

  template <class T>
  static INLINE void transform_transposed(const T* f, T* u) {
    const T even = f[0] + f[1], odd = f[0] - f[1];
    u[0] = even + f[2], u[1] = odd + f[3], u[2] = even - f[2], u[3] = odd - f[3];
  }
};

struct D4 {
  static constexpr int kOrder = 8, kScalars = 4, kProducts = 11;
  // U W^T in Strassen's seven products. The columns are the entries 11, 12, 21 and 22.
  static constexpr int kBlock[3][7][4] = {
      {{1, 0, 0, 1}, {0, 0, 1, 1}, {1, 0, 0, 0}, {0, 0, 0, 1}, {1, 1, 0, 0}, {-1, 0, 1, 0},
       {0, 1, 0, -1}},
      {{1, 0, 0, 1}, {1, 0, 0, 0}, {0, 0, 1, -1}, {-1, 1, 0, 0}, {0, 0, 0, 1}, {1, 0, 1, 0},
       {0, 1, 0, 1}},
      {{1, 0, 0, 1}, {0, 0, 1, -1}, {0, 1, 0, 1}, {1, 0, 1, 0}, {-1, 1, 0, 0}, {0, 0, 0, 1},
       {1, 0, 0, 0}},
  };

  template <class T>
  static INLINE void transform(const T* u, T* f) {
    T turn[4], flip[4];
    C4::transform(u, turn);
    C4::transform(u + 4, flip);
    f[0] = turn[0] + flip[0], f[1] = turn[0] - flip[0];
    f[2] = turn[1] + flip[1], f[3] = turn[1] - flip[1];
    f[4] = turn[2] + flip[2], f[7] = turn[2] - flip[2];
    f[6] = flip[3] + turn[3], f[5] = flip[3] - turn[3];
  }

  template <class T>
  static INLINE void transform_transposed(const T* f, T* u) {
    const T turn[4] = {f[0] + f[1], f[2] + f[3], f[4] + f[7], f[6] - f[5]};
    const T flip[4] = {f[0] - f[1], f[2] - f[3], f[4] - f[7], f[6] + f[5]};
    C4::transform_transposed(turn, u);
    C4::transform_transposed(flip, u + 4);
  }
};

// The inverse transform's normalisation, which is folded into the weights.
template <class Group>
constexpr float product_scale(int product) {
  return (product < Group::kScalars ? 1.0f : 2.0f) / Group::kOrder;
}

template <class T>
INLINE void add_signed(T& sum, int sign, T term) {
  if (sign > 0) sum += term;
  if (sign < 0) sum -= term;
}

// kOrder values to kProducts operands. Sums start at -0, which the compiler may drop, unlike +0.
template <class Group, Operand operand, class T>
INLINE void spread(const T* values, T* products) {
  constexpr int scalars = Group::kScalars;
  T f[Group::kOrder];
  Group::transform(values, f);
  UNROLL for (int r = 0; r < scalars; ++r) products[r] = f[r];
  UNROLL for (int r = scalars; r < Group::kProducts; ++r) {
    products[r] = -T{};
    UNROLL for (int i = scalars; i < Group::kOrder; ++i)
      add_signed(products[r], Group::kBlock[operand][r - scalars][i - scalars], f[i]);
  }
}

template <class Group, Operand operand, class T>
INLINE void collect(const T* products, T* values) {
  constexpr int scalars = Group::kScalars;
  T f[Group::kOrder];
  UNROLL for (int i = 0; i < scalars; ++i) f[i] = products[i];
  UNROLL for (int i = scalars; i < Group::kOrder; ++i) {
    f[i] = -T{};
    UNROLL for (int r = scalars; r < Group::kProducts; ++r)
      add_signed(f[i], Group::kBlock[operand][r - scalars][i - scalars], products[r]);
  }
  Group::transform_transposed(f, values);
}

constexpr int inverse_element(int h) { return h < 4 ? (4 - h) % 4 : h; }

// The tap h.p of a size x size kernel, taps numbered row by row from the top.
constexpr int moved_tap(int h, int tap, int size) {
  int row = tap / size, column = tap % size;
  if (h >= 4) row = size - 1 - row;
  for (int turn = 0; turn < h % 4; ++turn) {
    const int old_row = row;
    row = size - 1 - column;
    column = old_row;
  }
  return row * size + column;
}

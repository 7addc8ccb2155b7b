// Turns the filter's rows into the matrices of the products, and their gradient back into rows.
//
// A panel holds part of those matrices in the order that a tile reads them:
// [product][tile of outputs][term of the sum][kTileRows].
#pragma once

#include <vector>

#include "blocks.h"
#include "groups.h"
#include "problem.h"

// w[h] of matrix entry (i, j) is rows[first[i |H| + h] + second[j |H| + h]], for two such lists.
using Offsets = std::vector<Index>;

template <class Entry>
Offsets list_offsets(const Problem& p, Index orbits, int taps, const Entry& entry) {
  Offsets offsets(orbits * taps * p.order);
  for (int tap = 0; tap < taps; ++tap)
    for (int h = 0; h < p.order; ++h)
      for (Index m = 0; m < orbits; ++m) offsets[(m * taps + tap) * p.order + h] = entry(m, tap, h);
  return offsets;
}

inline Index row_offset(const Problem& p, Index orbit) {
  return orbit * p.order * p.input.orbits * p.taps();
}

inline Index channel_offset(const Problem& p, Index orbit, int h) {
  return Index(p.input.table[h * p.input.orbits + orbit]) * p.taps();
}

inline Offsets output_offsets(const Problem& p) {
  return list_offsets(p, p.output.orbits, 1, [&](Index a, int, int) { return row_offset(p, a); });
}

inline Offsets input_tap_offsets(const Problem& p) {
  return list_offsets(p, p.input.orbits, p.taps(), [&](Index m, int tap, int h) {
    return channel_offset(p, m, h) + moved_tap(h, tap, int(p.kernel_size));
  });
}

// The same two lists for the transposed filter, turned by half a turn.
inline Offsets transposed_output_offsets(const Problem& p) {
  return list_offsets(p, p.input.orbits, 1, [&](Index m, int, int h) {
    return channel_offset(p, m, inverse_element(h));
  });
}

inline Offsets transposed_input_tap_offsets(const Problem& p) {
  return list_offsets(p, p.output.orbits, p.taps(), [&](Index a, int tap, int) {
    return row_offset(p, a) + p.taps() - 1 - tap;
  });
}

// The floats that one product takes in a panel.
inline Index matrix_floats(Index outputs, Index terms) {
  return round_up(outputs, kTileRows) * terms;
}

template <class Group>
void pack_panel(const float* rows, const Offsets& output_list, Range outputs,
                const Offsets& term_list, Range terms, float* panel) {
  constexpr int order = Group::kOrder;
  const Index depth = terms.size(), spacing = matrix_floats(outputs.size(), depth);
  for (Index first = 0; first < outputs.size(); first += 4) {
    const float* from[order][4];
    for (int i = 0; i < 4; ++i) {
      // Lanes past the last output repeat it, and are never used.
      const Index output = std::min(outputs.begin + first + i, outputs.end - 1);
      for (int h = 0; h < order; ++h) from[h][i] = rows + output_list[output * order + h];
    }
    float* to = panel + first / kTileRows * kTileRows * depth + first % kTileRows;
    for (Index term = terms.begin; term < terms.end; ++term, to += kTileRows) {
      Quad values[order], products[Group::kProducts];
      UNROLL for (int h = 0; h < order; ++h) {
        const Index at = term_list[term * order + h];
        values[h] = Quad{from[h][0][at], from[h][1][at], from[h][2][at], from[h][3][at]};
      }
      spread<Group, kWeight>(values, products);
      UNROLL for (int r = 0; r < Group::kProducts; ++r)
        store(to + r * spacing, products[r] * product_scale<Group>(r));
    }
  }
}

// The transpose of `pack_panel`, for a panel that has room for `depth` terms.
template <class Group>
void unpack_panel(const float* panel, Index depth, const Offsets& output_list,
                  const Offsets& term_list, Range terms, float* rows) {
  constexpr int order = Group::kOrder;
  const Index outputs = Index(output_list.size()) / order, spacing = matrix_floats(outputs, depth);
  for (Index first = 0; first < outputs; first += 4) {
    const Index count = std::min<Index>(outputs - first, 4);
    const float* from = panel + first / kTileRows * kTileRows * depth + first % kTileRows;
    for (Index term = terms.begin; term < terms.end; ++term, from += kTileRows) {
      Quad values[order], products[Group::kProducts];
      UNROLL for (int r = 0; r < Group::kProducts; ++r)
        products[r] = load<Quad>(from + r * spacing) * product_scale<Group>(r);
      collect<Group, kWeight>(products, values);
      UNROLL for (int i = 0; i < 4; ++i) {
        if (i >= count) break;
        UNROLL for (int h = 0; h < order; ++h)
          rows[output_list[(first + i) * order + h] + term_list[term * order + h]] = values[h][i];
      }
    }
  }
}

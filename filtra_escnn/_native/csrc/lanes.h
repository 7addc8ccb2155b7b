// Turns a few arrays on their side, so that each takes one lane of a run of tiles.
#pragma once

#include "programs.h"

// Forwards, tiles(t)[lane] = arrays[lane][first + t] for each t below `length`.
template <Direction direction>
INLINE void copy_lanes(float* const* arrays, Index lanes, Index first, Index length, Tiles tiles) {
  Index lane = 0;
  const auto in_squares = [&](auto some) ALWAYS_INLINE {
    constexpr Index width = kWidth<decltype(some)>;
    for (; length >= width && lane + width <= lanes; lane += width)
      for (Index next = 0; next < length; next += width) {
        const Index t = std::min(next, length - width);
        const auto array = [=](int i) { return arrays[lane + i] + first + t; };
        const auto tile = [=](int i) { return tiles(t + i) + lane; };
        if (direction == kForward) copy_square<decltype(some)>(array, tile);
        else copy_square<decltype(some)>(tile, array);
      }
  };
  in_squares(Vector{});
  if (kLanes > 8) in_squares(HalfVector{});
  in_squares(Quad{});
  for (; lane < lanes; ++lane)
    for (Index t = 0; t < length; ++t)
      if (direction == kForward) tiles(t)[lane] = arrays[lane][first + t];
      else arrays[lane][first + t] = tiles(t)[lane];
}

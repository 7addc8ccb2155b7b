// Turns a few arrays on their side, so that each takes one lane of a run of tiles.
#pragma once

#include "programs.h"

// Forwards, tiles(t)[lane] = arrays[lane][first + t] for each t below `length`.
template <Direction direction>
INLINE void copy_lanes(float* const* arrays, Index lanes, Index first, Index length, Tiles tiles) {
  Index lane = 0;
  for (; length >= 4 && lane + 4 <= lanes; lane += 4)
    for (Index next = 0; next < length; next += 4) {
      const Index t = std::min(next, length - 4);
      Quad q[4];
      UNROLL_FOR (int i = 0; i < 4; ++i)
        q[i] =
            load<Quad>(direction == kForward ? arrays[lane + i] + first + t : tiles(t + i) + lane);
      transpose(q);
      UNROLL_FOR (int i = 0; i < 4; ++i)
        store(direction == kForward ? tiles(t + i) + lane : arrays[lane + i] + first + t, q[i]);
    }
  for (; lane < lanes; ++lane)
    for (Index t = 0; t < length; ++t)
      if (direction == kForward) tiles(t)[lane] = arrays[lane][first + t];
      else arrays[lane][first + t] = tiles(t)[lane];
}

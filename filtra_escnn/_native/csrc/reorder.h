// Copies images from channels-last to NCHW.
#pragma once

#include "lanes.h"

struct Reordering {
  float *input, *output;
  Index batch, channels, area, threads;
};

inline void reorder(const Reordering& p) {
  const Index per_image = ceil_div(p.area, kTilePixels);
  for_each_task<Buffer>(p.threads, p.threads, [&](Index task, Buffer& buffer) {
    const Tiles tiles{buffer.reserve(p.channels * kTilePixels)};
    const Range some = share(p.batch * per_image, p.threads, task);
    for (Index tile = some.begin; tile < some.end; ++tile) {
      const Index image = tile / per_image * p.channels * p.area,
                  first = tile % per_image * kTilePixels;
      const Index lanes = std::min<Index>(kTilePixels, p.area - first);
      float* pixels[kTilePixels];
      for (Index i = 0; i < lanes; ++i) pixels[i] = p.input + image + (first + i) * p.channels;
      copy_lanes<kForward>(pixels, lanes, 0, p.channels, tiles);
      for (Index c = 0; c < p.channels; ++c)
        std::copy_n(tiles(c), lanes, p.output + image + c * p.area + first);
    }
  });
}

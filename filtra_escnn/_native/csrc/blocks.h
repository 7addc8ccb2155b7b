// Cuts a batch into blocks of a bounded size: several small images, or part of a large one.
#pragma once

#include "tuning.h"

// One of `parts` nearly equal parts of [0, total).
inline Range share(Index total, Index parts, Index part) {
  return {total * part / parts, total * (part + 1) / parts};
}

struct Block {
  Range images, along[kAxes];
};

class Blocks {
 public:
  // Of the output; or of the input's cells, in blocks as tall as the threads allow, which their
  // user goes through in bands of slices.
  enum Side { kOutput, kInput };

  Blocks(const Convolving& p, Index threads, Side side = kOutput) : batch_(p.batch) {
    Index pixels = 1, with_halo = 1;
    for (int a = 0; a < kAxes; ++a) {
      sides_[a] = side == kOutput ? p.output.sides[a] : p.cells(a);
      pixels *= sides_[a], with_halo *= sides_[a] + p.axes[a].halo();
    }
    // A wide image is cut into columns too, since fewer rows than these are mostly halo.
    Index room = kBlockPixels / std::min<Index>(sides_[kSlices] * sides_[kRows], 4), taken = 1;
    for (int a = kColumns; a >= kSlices; --a) {
      parts_[a] = ceil_div(sides_[a], room);
      taken *= ceil_div(sides_[a], parts_[a]), room = kBlockPixels / taken;
    }
    if (side == kInput) parts_[kSlices] = 1;
    // Tiny images are mostly halo too, which takes scratch like any pixel.
    const Index images = kBlockPixels / std::max(pixels, with_halo / 3);
    image_parts_ = ceil_div(batch_, std::max<Index>(images, 1));
    // Prefer a count that the threads can share evenly.
    if (count() == image_parts_) image_parts_ = std::min(batch_, round_up(image_parts_, threads));
    const Index most = std::min(sides_[kSlices], ceil_div(pixels, kTilePixels));
    while (count() % threads && count() < 4 * threads && parts_[kSlices] < most) ++parts_[kSlices];
  }

  Index count() const { return image_parts_ * parts_[kSlices] * parts_[kRows] * parts_[kColumns]; }

  Block operator[](Index i) const {
    Block block;
    for (int a = kColumns; a >= kSlices; i /= parts_[a--])
      block.along[a] = share(sides_[a], parts_[a], i % parts_[a]);
    block.images = share(batch_, image_parts_, i);
    return block;
  }

 private:
  Index batch_, image_parts_, sides_[kAxes], parts_[kAxes];
};

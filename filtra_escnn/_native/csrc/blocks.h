// Cuts a batch into blocks of a bounded size: several small images, or part of a large one.
#pragma once

#include <algorithm>

#include "simd.h"

struct Range {
  Index begin, end;

  Index size() const { return std::max<Index>(end - begin, 0); }
  Range within(Index limit) const {
    const Index first = std::clamp<Index>(begin, 0, limit);
    return {first, std::clamp(end, first, limit)};
  }
};

// One of `parts` nearly equal parts of [0, total).
inline Range share(Index total, Index parts, Index part) {
  return {total * part / parts, total * (part + 1) / parts};
}

struct Block {
  Range images, rows, columns;
};

class Blocks {
 public:
  // A tall block is as high as the threads allow, and its user goes through it in bands of rows.
  enum Height { kBounded, kTall };

  Blocks(Index batch, Index height, Index width, Index span, Index pixels, Index threads,
         Height kind = kBounded)
      : batch_(batch), height_(height), width_(width) {
    // A wide image is cut into columns too, since fewer rows than these are mostly halo.
    column_parts_ = ceil_div(width, pixels / std::min<Index>(height, 4));
    row_parts_ = kind == kTall ? 1 : ceil_div(height, pixels / ceil_div(width, column_parts_));
    // Tiny images are mostly halo too, which takes scratch like any pixel.
    const Index with_halo = (height + span - 1) * (width + span - 1);
    const Index images = pixels / std::max(height * width, with_halo / 3);
    image_parts_ = ceil_div(batch, std::max<Index>(images, 1));
    // Prefer a count that the threads can share evenly.
    if (row_parts_ * column_parts_ == 1)
      image_parts_ = std::min(batch, round_up(image_parts_, threads));
    const Index most_row_parts = std::min(height, ceil_div(height * width, kTilePixels));
    while (count() % threads && count() < 4 * threads && row_parts_ < most_row_parts) ++row_parts_;
  }

  Index count() const { return image_parts_ * row_parts_ * column_parts_; }

  Block operator[](Index i) const {
    return {share(batch_, image_parts_, i / (row_parts_ * column_parts_)),
            share(height_, row_parts_, i / column_parts_ % row_parts_),
            share(width_, column_parts_, i % column_parts_)};
  }

 private:
  Index batch_, height_, width_, image_parts_, row_parts_, column_parts_;
};

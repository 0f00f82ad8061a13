// Presents a tile of any types and strides to the passes as lines of f32, copying only if it must.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/softmax/across.h"
#include "kernels/softmax/softmax.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

using FlagLines = LinesOf<int8_t>;

class Staging {
 public:
  Staging(const SoftmaxTile& tile, const SoftmaxScratch& scratch)
      : tile_(tile),
        lines_(tile.across ? tile.width : tile.rows),
        length_(tile.across ? tile.rows : tile.width),
        padded_(tile.across ? Across::kRows : std::max<int64_t>(tile.width, kLanes)),
        scratch_(scratch) {}

  // The length of a line as the passes see it. Padding is hidden, or else makes rows of its own.
  [[nodiscard]] int64_t padded_length() const { return padded_; }
  [[nodiscard]] FloatLines values() const { return {scratch_.values, padded_}; }

  [[nodiscard]] FloatLines read_x(float hidden) const {
    return read(tile_.x, scratch_.values, tile_.across ? 0 : hidden);
  }
  [[nodiscard]] FloatLines read_float_mask() const { return read(tile_.mask, scratch_.mask, 0); }

  [[nodiscard]] FlagLines read_bool_mask() const {
    const RowView view = oriented(tile_.mask);
    const FlagLines from = lines_of<int8_t>(view);
    if (view.column_stride == 1 && length_ == padded_) return from;
    const FlagLines to{reinterpret_cast<int8_t*>(scratch_.mask), from.stride == 0 ? 0 : padded_};
    const int64_t lines = from.stride == 0 ? 1 : lines_;
    const int64_t length = length_;
    if (length != padded_) std::memset(to.data, 0, lines * padded_);
    for (int64_t line = 0; line < lines; ++line) {
      const int8_t* flags = from[line];
      int8_t* copy = to[line];
      if (view.column_stride == 0) {
        std::memset(copy, flags[0], length);
      } else {
        copy_strided(flags, view.column_stride, copy, 1, length);
      }
    }
    return to;
  }

  [[nodiscard]] Ahead ahead() const { return {following(tile_.x), following(tile_.mask)}; }

  [[nodiscard]] bool writes_in_place() const { return is_usable(oriented(tile_.out)); }
  // Where the passes put their results: in `out`, or where `write_out` takes them from.
  [[nodiscard]] FloatLines results() const {
    return writes_in_place() ? lines_of<float>(oriented(tile_.out)) : values();
  }
  void write_out() const {
    if (!writes_in_place()) write_lines(values(), lines_, length_, oriented(tile_.out));
  }

 private:
  [[nodiscard]] RowView oriented(const RowView& view) const {
    return tile_.across ? view.transposed() : view;
  }
  // A tile that is one run of memory is most likely followed by the next.
  [[nodiscard]] Stream following(const RowView& view) const {
    const auto start = reinterpret_cast<uintptr_t>(view.data);
    if (view.column_stride != 1 || (tile_.rows > 1 && view.row_stride != tile_.width))
      return {start};
    const int64_t size = element_size(view.dtype);
    return {start + tile_.rows * tile_.width * size, 16 * size};
  }
  [[nodiscard]] bool is_usable(const RowView& view) const {
    return view.is_plain() && length_ == padded_;
  }

  [[nodiscard]] FloatLines read(const RowView& rows, float* spare, float padding) const {
    const RowView view = oriented(rows);
    if (is_usable(view)) return lines_of<float>(view);
    // A mask often repeats one line. x cannot be left so, as its copy is overwritten line by line.
    const bool repeats = view.row_stride == 0 && spare == scratch_.mask;
    const int64_t lines = repeats ? 1 : lines_;
    if (length_ != padded_) std::fill_n(spare, lines * padded_, padding);
    read_lines(view, lines, length_, {spare, padded_});
    return {spare, repeats ? 0 : padded_};
  }

  const SoftmaxTile& tile_;
  int64_t lines_;
  int64_t length_;
  int64_t padded_;
  SoftmaxScratch scratch_;
};

}  // namespace softmax
SOFTLANE_END_ISA

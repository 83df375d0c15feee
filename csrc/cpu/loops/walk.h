// Walks over a loop's outer dimensions.
#pragma once

#include <algorithm>

#include "loop.h"

namespace myops {

using Pointers = std::array<char*, kMaxOperands>;

// Moves to the next index of the dimensions from `first` outwards, as an odometer does. Returns
// false after the last.
inline bool advance(const Loop& loop, int first, int64_t* index, Pointers& at) {
  for (int dim = first; dim < loop.ndim; ++dim) {
    const bool wraps = ++index[dim] == loop.sizes[dim];
    const int64_t steps = wraps ? 1 - loop.sizes[dim] : 1;
    for (int k = 0; k < loop.count; ++k) {
      at[k] += steps * loop.operands[k].strides[dim];
    }
    if (!wraps) {
      return true;
    }
    index[dim] = 0;
  }
  return false;
}

// Calls f(pointers) at every index of the dimensions from `first` outwards.
template <class F>
void for_each_index(const Loop& loop, int first, F f) {
  Pointers at;
  for (int k = 0; k < loop.count; ++k) {
    at[k] = loop.operands[k].data;
  }
  int64_t index[kMaxDims];
  std::fill(index + first, index + loop.ndim, 0);
  do {
    f(at);
  } while (advance(loop, first, index, at));
}

// Calls f on parts of the loop, whose innermost dimension has at most `width` indices.
template <class F>
void for_each_strip(const Loop& loop, int64_t width, F f) {
  int64_t sizes[kMaxDims];
  std::copy_n(loop.sizes, loop.ndim, sizes);
  Loop strip = loop;
  strip.sizes = sizes;
  for (int64_t start = 0; start < loop.sizes[0]; start += width) {
    sizes[0] = std::min(width, loop.sizes[0] - start);
    for (int k = 0; k < loop.count; ++k) {
      strip.operands[k].data = loop.operands[k].data + start * loop.operands[k].strides[0];
    }
    f(strip);
  }
}

// The two innermost dimensions of a loop of Count operands.
template <int Count>
struct Rows {
  static_assert(Count <= kMaxOperands);

  std::array<char*, Count> first;
  std::array<int64_t, Count> pitch;
  int64_t count;

  char* operator()(int operand, int64_t row) const { return first[operand] + row * pitch[operand]; }
};

// Calls f(rows) at every index of the other dimensions.
template <int Count, class F>
void for_each_plane(const Loop& loop, F f) {
  for_each_index(loop, std::min(loop.ndim, 2), [&loop, f](const Pointers& origin) {
    Rows<Count> rows;
    for (int k = 0; k < Count; ++k) {
      rows.first[k] = origin[k];
      rows.pitch[k] = loop.ndim > 1 ? loop.operands[k].strides[1] : 0;
    }
    rows.count = loop.ndim > 1 ? loop.sizes[1] : 1;
    f(rows);
  });
}

// Where a row starts in each operand.
template <int Count>
using Row = std::array<char*, Count>;

// Calls f(row) for each row.
template <int Count, class F>
void for_each_row(const Loop& loop, F f) {
  for_each_plane<Count>(loop, [f](const Rows<Count> rows) {
    Row<Count> row = rows.first;
    for (int64_t i = 0; i < rows.count; ++i) {
      f(row);
      for (int k = 0; k < Count; ++k) {
        row[k] += rows.pitch[k];
      }
    }
  });
}

}  // namespace myops

// Three ways to walk over a loop: by outer index, by row and by strip of columns.
#pragma once

#include <algorithm>

#include "loop.h"

namespace myops {

// An address in each operand.
using Pointers = std::array<char*, kMaxOperands>;

// Calls f(pointers) at every index of the dimensions from `first` outwards.
template <class F>
void for_each_index(const Loop& loop, int first, F f) {
  Pointers at;
  for (int k = 0; k < loop.count; ++k) {
    at[k] = loop.operands[k].data;
  }
  const auto move = [&](int dim, int64_t steps) {
    for (int k = 0; k < loop.count; ++k) {
      at[k] += steps * loop.operands[k].strides[dim];
    }
  };
  int64_t index[kMaxDims];
  std::fill_n(index, loop.ndim, 0);
  while (true) {
    f(at);
    // The index counts as an odometer does: a dimension that is at its end goes back to its start,
    // and the next one moves on.
    int dim = first;
    for (; dim < loop.ndim && ++index[dim] == loop.sizes[dim]; ++dim) {
      index[dim] = 0;
      move(dim, 1 - loop.sizes[dim]);
    }
    if (dim >= loop.ndim) {
      return;
    }
    move(dim, 1);
  }
}

// Where a row, which is a run along the innermost dimension, starts in each of Count operands.
template <int Count>
using Row = std::array<char*, Count>;

// Calls f(row) for each row. Since the number of operands is a constant, their addresses stay in
// registers, which matters when the rows are short.
template <int Count, class F>
void for_each_row(const Loop& loop, F f) {
  for_each_index(loop, 2, [&](const Pointers& origin) {
    const F body = f;  // The compiler knows that no store changes a local copy.
    const bool has_rows = loop.ndim > 1;
    Row<Count> row;
    std::array<int64_t, Count> pitch;
    for (int k = 0; k < Count; ++k) {
      row[k] = origin[k];
      pitch[k] = has_rows ? loop.operands[k].strides[1] : 0;
    }
    for (int64_t left = has_rows ? loop.sizes[1] : 1; left > 0; --left) {
      body(row);
      for (int k = 0; k < Count; ++k) {
        row[k] += pitch[k];
      }
    }
  });
}

// Cuts the innermost dimension into strips of at most `width` indices, and calls f(strip) with a
// loop for each.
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

}  // namespace myops

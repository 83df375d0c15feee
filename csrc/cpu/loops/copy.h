// Moving a box of elements between layouts and dtypes.
#pragma once

#include "loop.h"

namespace myops {

// A shape, with its innermost dimension first.
struct Box {
  int ndim;
  const int64_t* sizes;
};

// Where the elements of a box lie. The strides are in bytes.
struct View {
  char* data;
  const int64_t* strides;
};

// Copies bits. The source may be broadcast, and must not overlap the target.
void copy(View target, View source, Box box, int itemsize);

// Adds a box of doubles to a target that may be broadcast.
void accumulate(View target, View source, Box box);

// Lists the positions of the elements of a Role::Index operand, for the box that starts at `first`.
// Returns the end of the list.
uint32_t* write_indices(uint32_t* target, const Operand& operand, const char* first, Box box);

// Converts `count` adjacent elements to a floating or complex dtype.
void convert(char* target, ScalarType to, const char* source, ScalarType from, int64_t count);

}  // namespace myops

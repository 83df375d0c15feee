// Moving a box of elements between layouts and dtypes.
#pragma once

#include "loop.h"

namespace myops {

struct Box {
  int ndim;
  const int64_t* sizes;
};

struct View {
  char* data;
  const int64_t* strides;
};

// Copies bits. The source may be broadcast, and must not overlap the target.
void copy(View target, View source, Box box, int itemsize);

// Adds a box of doubles to a target that may be broadcast.
void accumulate(View target, View source, Box box);

// Lists the positions of a box of Role::Index, and returns the end of the list.
uint32_t* write_indices(uint32_t* target, View source, Box box);

// Converts `count` adjacent elements to a floating or complex dtype.
void convert(char* target, ScalarType to, const char* source, ScalarType from, int64_t count);

}  // namespace myops

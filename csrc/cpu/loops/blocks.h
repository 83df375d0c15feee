// The shared loop. It alone knows about strides, broadcasting, dtypes and tails: a kernel sees
// dense arrays of the dtype that it asked for, in whole vectors. Every element therefore meets the
// same instructions wherever it lies, and gets the same bits.
#pragma once

#include <c10/util/FunctionRef.h>

#include "walk.h"

namespace myops {

// The dtype in which the kernel reads or writes each operand. An omitted one is loop.compute.
using Dtypes = std::initializer_list<ScalarType>;

constexpr int64_t kMaxGroup = 64;

// Calls body(arrays, count) until the loop is covered. `count` is a positive multiple of `group`,
// which is a power of two up to kMaxGroup. An input's lanes beyond the end of the data have every
// bit set, or for a broadcast input may hold its values from an earlier block. An absent operand's
// array is null, and that of a Role::Sum operand holds doubles.
void for_each_block(const Loop& loop, Dtypes dtypes, int64_t group,
                    c10::function_ref<void(const Pointers&, int64_t)> body);

}  // namespace myops

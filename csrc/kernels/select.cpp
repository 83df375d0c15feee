#include "blocks.h"
#include "copy.h"

namespace myops {
namespace {

enum { kCondition, kX, kY, kOut };

// A mask in place of a branch: the compiler vectorizes it, and a random condition costs nothing.
template <class Word, int Words = 1>
void blend(const Pointers& arrays, int64_t count) {
  const auto* __restrict condition = reinterpret_cast<const uint8_t*>(arrays[kCondition]);
  const auto* __restrict x = reinterpret_cast<const Word*>(arrays[kX]);
  const auto* __restrict y = reinterpret_cast<const Word*>(arrays[kY]);
  auto* __restrict out = reinterpret_cast<Word*>(arrays[kOut]);
  for (int64_t i = 0; i < count; ++i) {
    const Word mask = int8_t(-(condition[i] != 0));
    for (int64_t k = i * Words; k < (i + 1) * Words; ++k) {
      out[k] = (x[k] & mask) | (y[k] & ~mask);
    }
  }
}

// Where the condition holds for a whole row, the other branch's row is not even read.
void copy_rows(const Loop& loop) {
  const auto& operands = loop.operands;
  const int itemsize = operands[kOut].itemsize;
  const bool dense = operands[kX].strides[0] == itemsize && operands[kY].strides[0] == itemsize &&
                     operands[kOut].strides[0] == itemsize;
  for_each_index(loop, 1, [&](const Pointers& at) {
    const int chosen = kY - (*at[kCondition] != 0);
    if (dense) {
      std::memcpy(at[kOut], at[chosen], loop.sizes[0] * itemsize);
    } else {
      copy({at[kOut], operands[kOut].strides}, {at[chosen], operands[chosen].strides},
           {1, loop.sizes}, itemsize);
    }
  });
}

}  // namespace

MYOPS_KERNEL(select) {
  constexpr int64_t kLongRowBytes = 256;
  const int itemsize = loop.operands[kOut].itemsize;
  if (loop.operands[kCondition].strides[0] == 0 && loop.sizes[0] * itemsize >= kLongRowBytes) {
    return copy_rows(loop);
  }
  const auto body = itemsize == 1   ? blend<int8_t>
                    : itemsize == 2 ? blend<int16_t>
                    : itemsize == 4 ? blend<int32_t>
                    : itemsize == 8 ? blend<int64_t>
                                    : blend<int64_t, 2>;
  for_each_block(loop, {ScalarType::Bool}, 1, body);
}

}  // namespace myops

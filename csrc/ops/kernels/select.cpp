// select moves bits and does no arithmetic, so only the size of its dtype matters.
#include <cstring>

#include "cpu/loops/blocks.h"
#include "cpu/loops/copy.h"
#include "cpu/simd/isa.h"

namespace myops {
namespace {

enum { kCondition, kX, kY, kOut, kOperands };

// Selects among `count` dense elements, each of which is Words integers of type Word.
//
// `mask` has every bit set where the condition holds and none elsewhere, so the last line keeps
// either x or y. The compiler vectorizes that, and unlike a branch it is never mispredicted.
template <class Word, int Words>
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

bool has_dense_rows(const Loop& loop) {
  const auto is_dense = [&](int k) {
    return loop.operands[k].strides[0] == loop.operands[k].itemsize;
  };
  return is_dense(kX) && is_dense(kY) && is_dense(kOut);
}

// Whether each row has one condition, and is long enough to repay a call that copies it.
bool pays_to_copy_rows(const Loop& loop) {
  constexpr int64_t kBytesForMemcpy = 32, kBytesForStridedCopy = 256;
  const int64_t row_bytes = loop.sizes[0] * loop.operands[kOut].itemsize;
  return loop.operands[kCondition].strides[0] == 0 &&
         row_bytes >= (has_dense_rows(loop) ? kBytesForMemcpy : kBytesForStridedCopy);
}

// Copies each row from the branch that it chooses. The other branch's row is not even read.
void copy_rows(const Loop& loop) {
  const int itemsize = loop.operands[kOut].itemsize;
  const int64_t row_bytes = loop.sizes[0] * itemsize;
  const bool is_dense = has_dense_rows(loop);
  for_each_row<kOperands>(loop, [=, &loop](const Row<kOperands>& row) {
    const int chosen = *row[kCondition] ? kX : kY;
    if (is_dense) {
      isa::prefetch_ahead<1>(row[chosen]);
      isa::prefetch_ahead<1>(row[kOut]);
      std::memcpy(row[kOut], row[chosen], row_bytes);
    } else {
      const auto view = [&](int k) { return View{row[k], loop.operands[k].strides}; };
      copy(view(kOut), view(chosen), {1, loop.sizes}, itemsize);
    }
  });
}

template <class Word, int Words = 1>
void blend_blocks(const Loop& loop) {
  for_each_block(loop, {ScalarType::Bool}, /*group=*/1, blend<Word, Words>);
}

}  // namespace

MYOPS_KERNEL(select) {
  if (pays_to_copy_rows(loop)) {
    return copy_rows(loop);
  }
  switch (loop.operands[kOut].itemsize) {
      // clang-format off
    case 1: return blend_blocks<int8_t>(loop);
    case 2: return blend_blocks<int16_t>(loop);
    case 4: return blend_blocks<int32_t>(loop);
    case 8: return blend_blocks<int64_t>(loop);
    default: return blend_blocks<int64_t, 2>(loop);
      // clang-format on
  }
}

}  // namespace myops

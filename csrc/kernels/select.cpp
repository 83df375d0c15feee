#include "blocks.h"
#include "copy.h"

namespace myops {
namespace {

enum { kCondition, kX, kY, kOut };

constexpr int kGroup = 64;

// A mask in place of a branch: the compiler vectorizes it, and a random condition costs nothing.
template <class Word, int Words = 1>
void blend(const Pointers& arrays, int64_t count) {
  const auto* __restrict condition = reinterpret_cast<const uint8_t*>(arrays[kCondition]);
  const auto* __restrict x = reinterpret_cast<const Word*>(arrays[kX]);
  const auto* __restrict y = reinterpret_cast<const Word*>(arrays[kY]);
  auto* __restrict out = reinterpret_cast<Word*>(arrays[kOut]);
  for (int64_t first = 0; first < count; first += kGroup) {
    for (const Word* array : {x, y, static_cast<const Word*>(out)}) {
      isa::prefetch_ahead<kGroup * Words * sizeof(Word)>(array + first * Words);
    }
    for (int64_t i = first; i < first + kGroup; ++i) {
      const Word mask = int8_t(-(condition[i] != 0));
      for (int64_t k = i * Words; k < (i + 1) * Words; ++k) {
        out[k] = (x[k] & mask) | (y[k] & ~mask);
      }
    }
  }
}

// Where the condition holds for a whole row, the other branch's row is not even read.
void copy_rows(const Loop& loop) {
  const auto& operands = loop.operands;
  const int itemsize = operands[kOut].itemsize;
  const int64_t rows = loop.ndim > 1 ? loop.sizes[1] : 1;
  const int64_t prefetched = std::min<int64_t>(loop.sizes[0] * itemsize, 1024);
  for_each_index(loop, std::min(loop.ndim, 2), [&](const Pointers& at) {
    const auto row = [&](int k, int64_t i) {
      return View{i ? at[k] + i * operands[k].strides[1] : at[k], operands[k].strides};
    };
    const auto chosen = [&](int64_t i) { return row(kY - (*row(kCondition, i).data != 0), i); };
    for (int64_t i = 0; i < rows; ++i) {
      // The processor cannot foresee which branch comes next.
      const char* next = chosen(std::min(i + 2, rows - 1)).data;
      for (int64_t line = 0; line < prefetched; line += 64) {
        __builtin_prefetch(next + line);
      }
      copy(row(kOut, i), chosen(i), {1, loop.sizes}, itemsize);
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
  for_each_block(loop, {ScalarType::Bool}, kGroup, body);
}

}  // namespace myops

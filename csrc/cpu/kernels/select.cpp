#include <cstring>

#include "cpu/loops/blocks.h"
#include "cpu/loops/copy.h"
#include "cpu/loops/stores.h"
#include "cpu/simd/isa.h"

namespace myops {
namespace {

enum { kCondition, kX, kY, kOut };

constexpr int kGroup = kMaxGroup;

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
  for_each_row<4>(loop, [&](const Row<4>& row) {
    const auto view = [&](int k) { return View{row[k], loop.operands[k].strides}; };
    copy(view(kOut), view(*row[kCondition] ? kX : kY), {1, loop.sizes},
         loop.operands[kOut].itemsize);
  });
}

// The same for dense rows of any width, with no call and no branch for each.
void copy_dense_rows(const Loop& loop, int64_t row_bytes) {
  const int64_t ahead = isa::kPrefetchDistance / row_bytes + 1;
  with_stores<1>(row_bytes, [&]<int Bytes>(auto cover) {
    for_each_plane<4>(loop, [=](const Rows<4> rows) {
      // The carry out of a byte stands for a comparison, which GCC would turn into a branch.
      const auto chosen = [&](int64_t i) {
        return rows(kY - ((uint8_t(*rows(kCondition, i)) + int64_t(0xff)) >> 8), i);
      };
      for (int64_t i = 0; i < rows.count; ++i) {
        const char* source = chosen(i);
        char* target = rows(kOut, i);
        if (row_bytes < isa::kCacheLine) {  // nearly every line of both branches is needed
          isa::prefetch_ahead<1>(source);
          isa::prefetch_ahead<1>(target);
          cover([=](int64_t at) { std::memcpy(target + at, source + at, Bytes); });
        } else {  // the processor cannot foresee which branch comes next
          cover([=, next = chosen(std::min(i + ahead, rows.count - 1))](int64_t at) {
            __builtin_prefetch(next + at);
            isa::prefetch_ahead<Bytes>(target + at);
            std::memcpy(target + at, source + at, Bytes);
          });
        }
      }
    });
  });
}

// Gathering both branches to blend them would read twice as much.
template <int Bytes>
void pick_elements(const Loop& loop) {
  const auto step = [&](int k) { return loop.operands[k].strides[0]; };
  const std::array steps = {step(kCondition), step(kX), step(kY), step(kOut)};
  for_each_row<4>(loop, [steps, count = loop.sizes[0]](const Row<4>& at) {
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; ++i) {
      const char *x = at[kX] + i * steps[kX], *y = at[kY] + i * steps[kY];
      const bool holds =
          __builtin_expect_with_probability(at[kCondition][i * steps[kCondition]], 0, 0.5);
      std::memcpy(at[kOut] + i * steps[kOut], holds ? x : y, Bytes);
    }
  });
}

template <class Word, int Words = 1>
void run(const Loop& loop) {
  constexpr int64_t kBytes = sizeof(Word) * Words, kLongRowBytes = 256, kLongRow = 8;
  const auto is_strided = [&](int k) { return loop.operands[k].strides[0] > kBytes; };
  const auto is_dense = [&](int k) { return loop.operands[k].strides[0] == kBytes; };
  if (loop.operands[kCondition].strides[0] == 0 && is_dense(kX) && is_dense(kY) && is_dense(kOut)) {
    copy_dense_rows(loop, loop.sizes[0] * kBytes);
  } else if (loop.operands[kCondition].strides[0] == 0 && loop.sizes[0] * kBytes >= kLongRowBytes) {
    copy_rows(loop);
  } else if (is_strided(kX) && is_strided(kY) && loop.sizes[0] >= kLongRow) {
    pick_elements<kBytes>(loop);
  } else {
    for_each_block(loop, {ScalarType::Bool}, kGroup, blend<Word, Words>);
  }
}

}  // namespace

MYOPS_KERNEL(select) {
  switch (loop.operands[kOut].itemsize) {
      // clang-format off
    case 1: return run<int8_t>(loop);
    case 2: return run<int16_t>(loop);
    case 4: return run<int32_t>(loop);
    case 8: return run<int64_t>(loop);
    default: return run<int64_t, 2>(loop);
      // clang-format on
  }
}

}  // namespace myops

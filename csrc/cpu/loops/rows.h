// The shared loop of a kernel that is bound by memory, where a pass through a buffer would double
// the cost. Rows that hold a register or more are read in place; the rest goes to for_each_block.
#pragma once

#include <functional>
#include <numeric>
#include <tuple>

#include "blocks.h"
#include "copy.h"
#include "cpu/simd/vec.h"

namespace myops {

template <class T>
constexpr ScalarType kDtype = torch::headeronly::CppTypeToScalarType<T>::value;

// out = f(a, b, c), computed in T. The operands are read as A, B and C and written as A. Where c
// is constant along a row, it stays in a register.
template <class T, class A, class B, class C, auto f>
class Ternary {
 public:
  static void run(const Loop& loop) {
    constexpr bool kIsShort = sizeof(A) == 2;  // converting those always leaves time to prefetch
    constexpr int64_t kLargeBytes = 1 << 20;   // in each operand; smaller ones are mostly in L2
    const int64_t bytes =
        std::reduce(loop.sizes, loop.sizes + loop.ndim, int64_t(sizeof(A)), std::multiplies());
    const bool prefetch = bytes >= kLargeBytes && isa::streams_need_prefetch();
    prefetch ? run<true>(loop) : run<kIsShort>(loop);
  }

 private:
  static constexpr int kLanes = Vec<T, 1>::kSize, kLongRow = 16 * kLanes;

  template <bool Prefetch>
  static void run(const Loop& loop) {
    const auto is_dense = [&]<class S>(int k, S) {
      return loop.operands[k].dtype == kDtype<S> && loop.operands[k].strides[0] == sizeof(S);
    };
    const bool constant = loop.operands[2].strides[0] == 0;
    if (loop.sizes[0] >= kLanes && !joins_rows(loop) && is_dense(0, A()) && is_dense(1, B()) &&
        (constant || is_dense(2, C())) && is_dense(3, A())) {
      return constant ? rows<true, Prefetch>(loop) : rows<false, Prefetch>(loop);
    }
    if constexpr (std::is_same_v<std::tuple<A, B, C>, std::tuple<T, T, T>>) {
      // copy() is quick for every second element, but sparser ones would be fetched in turn.
      const auto has_dtype = [](const Operand& o) { return o.dtype == kDtype<T>; };
      if (loop.sizes[0] >= kLanes && loop.operands[0].strides[0] > 2 * int64_t(sizeof(T)) &&
          std::all_of(&loop.operands[0], &loop.operands[4], has_dtype)) {
        return sparse_rows(loop);
      }
    }
    for_each_block(loop, {kDtype<A>, kDtype<B>, kDtype<C>, kDtype<A>}, kLanes,
                   [](const Pointers& at, int64_t count) {
                     if (count > 0) {
                       row<false, Prefetch>(at[0], at[1], at[2], 0, at[3], count);
                     }
                   });
  }

  template <bool Constant, bool Prefetch, bool Long = false>
  MYOPS_INLINE static void row(char* a, char* b, char* c, T constant, char* out, int64_t count) {
    const auto at = [&]<int N>(int64_t i) MYOPS_INLINE_LAMBDA {
      using V = Vec<T, N>;
      if constexpr (Prefetch) {
        for (const char* array : {a, b, out}) {
          isa::prefetch_ahead<V::kSize * sizeof(A)>(array + i * sizeof(A));
        }
        isa::prefetch_ahead<Constant ? 0 : V::kSize * sizeof(C)>(c + i * sizeof(C));
      }
      return f(V::template load_cached<A>(a, i), V::template load_cached<B>(b, i),
               Constant ? V(constant) : V::template load_cached<C>(c, i));
    };
    // The last register overlaps the one before it. It is read first, since out may be a.
    const int64_t last = count - kLanes;
    auto tail = at.template operator()<1>(last);
    int64_t i = 0;
    if constexpr (Long) {
      // Another overlap aligns the rest, since an access across two cache lines counts double.
      i = -uintptr_t(out) / sizeof(A) % kLanes;
      auto head = at.template operator()<1>(0), aligned = at.template operator()<1>(i);
      head.template store_cached<A>(out, 0);
      aligned.template store_cached<A>(out, i);
      i += kLanes;
    }
    for (; i + kLanes < last; i += 2 * kLanes) {
      at.template operator()<2>(i).template store_cached<A>(out, i);
    }
    if (i < last) {
      at.template operator()<1>(i).template store_cached<A>(out, i);
    }
    tail.template store_cached<A>(out, last);
  }

  template <bool Constant, bool Prefetch, bool Long = false>
  static void rows(const Loop& loop) {
    if (!Long && loop.sizes[0] >= kLongRow) {  // asking in each row would slow the short ones
      return rows<Constant, Prefetch, true>(loop);
    }
    for_each_row<4>(loop, [count = loop.sizes[0],
                           dtype = loop.operands[2].dtype](const Row<4>& at) MYOPS_INLINE_LAMBDA {
      const T constant = Constant ? read(at[2], dtype) : 0;
      row<Constant, Prefetch, Long>(at[0], at[1], at[2], constant, at[3], count);
    });
  }

  static void sparse_rows(const Loop& loop) {
    using V = Vec<T, 1>;
    const auto step = [&](int k) { return loop.operands[k].strides[0]; };
    const std::array steps = {step(0), step(1), step(2), step(3)};
    for_each_row<4>(loop, [steps, last = loop.sizes[0] - kLanes](const Row<4>& row) {
      const auto at = [&](int64_t i) MYOPS_INLINE_LAMBDA {
        const auto load = [&](int k) MYOPS_INLINE_LAMBDA {
          return V::gather(row[k] + i * steps[k], steps[k]);
        };
        return f(load(0), load(1), load(2));
      };
      V tail = at(last);
      for (int64_t i = 0; i < last; i += kLanes) {
        at(i).scatter(row[3] + i * steps[3], steps[3]);
      }
      tail.scatter(row[3] + last * steps[3], steps[3]);
    });
  }

  MYOPS_INLINE static T read(const char* data, ScalarType dtype) {
    if (dtype == ScalarType::Double) {  // as a Python number is
      return *reinterpret_cast<const double*>(data);
    }
    if (dtype == kDtype<C>) {
      return *reinterpret_cast<const C*>(data);
    }
    T value;
    convert(reinterpret_cast<char*>(&value), kDtype<T>, data, dtype, 1);
    return value;
  }
};

}  // namespace myops

// The shared loop. It alone knows about strides, broadcasting, dtypes and tails: a kernel sees
// dense arrays of the dtype that it asked for, in whole vectors. Every element therefore meets the
// same instructions wherever it lies, and gets the same bits.
#pragma once

#include <c10/util/FunctionRef.h>

#include <algorithm>

#include "loop.h"
#include "vec.h"

namespace myops {

using Pointers = std::array<char*, kMaxOperands>;

// The dtype in which the kernel reads or writes each operand. An omitted one is loop.compute.
class Dtypes {
 public:
  Dtypes() = default;
  Dtypes(std::initializer_list<ScalarType> dtypes);
  ScalarType of(const Loop& loop, int operand) const;

 private:
  std::array<ScalarType, kMaxOperands> dtypes_;
  int count_ = 0;
};

// Calls body(arrays, count) until the loop is covered. `count` is a multiple of `group`, which is
// a power of two up to 64. An absent operand's array is null, and a Role::Sum operand's holds
// doubles.
void for_each_block(const Loop& loop, const Dtypes& dtypes, int64_t group,
                    c10::function_ref<void(const Pointers&, int64_t)> body);

// Whether for_each_block would join the loop's rows, with no copy for each block.
bool joins_rows(const Loop& loop);

// Calls f(pointers) at every index of the dimensions from `first` outwards.
template <class F>
void for_each_index(const Loop& loop, int first, F f) {
  Pointers at;
  for (int k = 0; k < loop.count; ++k) {
    at[k] = loop.operands[k].data;
  }
  int64_t index[kMaxDims];
  std::fill(index + first, index + loop.ndim, 0);
  for (int dim = first; f(at), true; dim = first) {
    for (;; ++dim) {
      if (dim >= loop.ndim) {
        return;
      }
      const bool wraps = ++index[dim] == loop.sizes[dim];
      const int64_t steps = wraps ? 1 - loop.sizes[dim] : 1;
      for (int k = 0; k < loop.count; ++k) {
        at[k] += steps * loop.operands[k].strides[dim];
      }
      if (!wraps) {
        break;
      }
      index[dim] = 0;
    }
  }
}

// Calls f(pointers) at the start of each row, for a loop of Count operands.
template <int Count, class F>
void for_each_row(const Loop& loop, F f) {
  for_each_index(loop, std::min(loop.ndim, 2), [&loop, f](const Pointers& origin) {
    std::array<char*, Count> at;
    std::array<int64_t, Count> pitch;
    for (int k = 0; k < Count; ++k) {
      at[k] = origin[k];
      pitch[k] = loop.ndim > 1 ? loop.operands[k].strides[1] : 0;
    }
    for (int64_t rows = loop.ndim > 1 ? loop.sizes[1] : 1; rows > 0; --rows) {
      f(at);
      for (int k = 0; k < Count; ++k) {
        at[k] += pitch[k];
      }
    }
  });
}

// One vector's worth of each operand.
template <class V>
class Lanes {
 public:
  MYOPS_INLINE Lanes(const Loop& loop, const Pointers& arrays, int64_t index)
      : loop_(loop), arrays_(arrays), index_(index) {}

  MYOPS_INLINE V operator[](int operand) const { return V::load(arrays_[operand], index_); }

  MYOPS_INLINE bool wants(int operand) const { return arrays_[operand] != nullptr; }

  MYOPS_INLINE void store(int operand, V value) const { value.store(arrays_[operand], index_); }

  // For an output that may be unwanted or summed.
  MYOPS_INLINE void emit(int operand, V value) const {
    if (loop_.operands[operand].role == Role::Sum) {
      value.add_to(arrays_[operand], index_);
    } else if (wants(operand)) {
      store(operand, value);
    }
  }

 private:
  const Loop& loop_;
  const Pointers& arrays_;
  int64_t index_;
};

// Calls f(lanes) over the loop, in vectors of N registers of the compute dtype: float or double.
template <int N, class F>
void for_each_vector(const Loop& loop, F f) {
  const auto run = [&]<class T>(T) {
    using V = Vec<T, N>;
    for_each_block(loop, {}, V::kSize, [&](const Pointers& given, int64_t count) {
      const Pointers arrays = given;  // a local copy, which the stores cannot alias
      const T eps = loop.eps;
      for (int64_t i = 0; i < count; i += V::kSize) {
        f(Lanes<V>(loop, arrays, i), eps);
      }
    });
  };
  loop.compute == ScalarType::Double ? run(double()) : run(float());
}

}  // namespace myops

// The loop of a kernel that is bound by arithmetic: for_each_block, a vector at a time.
#pragma once

#include "blocks.h"
#include "cpu/simd/vec.h"

namespace myops {

// One vector's worth of each operand. The data lies in arrays of S, which is V's scalar type or a
// 16-bit float that is converted in registers.
template <class V, class S = typename V::Scalar>
class Lanes {
 public:
  MYOPS_INLINE Lanes(const Loop& loop, const Pointers& arrays, int64_t index)
      : loop_(loop), arrays_(arrays), index_(index) {}

  MYOPS_INLINE V operator[](int operand) const {
    return V::template load<S>(arrays_[operand], index_);
  }

  // Reads an operand that is usually broadcast, such as lambda. It then lies in a buffer, so it is
  // not prefetched. Its array holds V's scalar type, whatever S is.
  MYOPS_INLINE V parameter(int operand) const { return V::load_cached(arrays_[operand], index_); }

  // Whether the caller passed this operand.
  MYOPS_INLINE bool wants(int operand) const { return arrays_[operand] != nullptr; }

  MYOPS_INLINE S* address(int operand) const {
    return reinterpret_cast<S*>(arrays_[operand]) + index_;
  }

  MYOPS_INLINE void store(int operand, V value) const {
    value.template store<S>(arrays_[operand], index_);
  }

  // Writes a gradient: it is stored, added to a sum or dropped, as the caller asked.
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

// Calls f(lanes) over the loop, in vectors of type V. `dtypes` is as for for_each_block, and must
// name S for each operand that f reads or writes as data.
template <class V, class S = typename V::Scalar, class F>
void for_each_vector_of(const Loop& loop, F f, Dtypes dtypes = {}) {
  static_assert(V::kSize <= kMaxGroup);
  for_each_block(loop, dtypes, V::kSize, [&](const Pointers& given, int64_t count) {
    // The compiler knows that no store changes these local copies, so it keeps them in registers.
    const Pointers arrays = given;
    const F body = f;
    for (int64_t i = 0; i < count; i += V::kSize) {
      body(Lanes<V, S>(loop, arrays, i));
    }
  });
}

// The same for a formula in two halves, second(lanes, first(lanes)). Each half makes its own pass
// over a few hundred elements. Fewer values are then live at once, and the chains of dependent
// operations are short enough for the processor to overlap them.
template <class V, class S = typename V::Scalar, class First, class Second>
void in_two_passes_of(const Loop& loop, First first, Second second, Dtypes dtypes = {}) {
  for_each_block(loop, dtypes, V::kSize, [&](const Pointers& given, int64_t count) {
    const Pointers arrays = given;
    const auto [begin, finish] = std::pair(first, second);
    constexpr int64_t kElementsAhead = 256, kVectors = kElementsAhead / V::kSize;
    std::invoke_result_t<First, Lanes<V, S>> begun[kVectors];
    for (int64_t start = 0; start < count; start += kElementsAhead) {
      const int64_t vectors = std::min(kVectors, (count - start) / V::kSize);
      for (int64_t j = 0; j < vectors; ++j) {
        begun[j] = begin(Lanes<V, S>(loop, arrays, start + j * V::kSize));
      }
      for (int64_t j = 0; j < vectors; ++j) {
        finish(Lanes<V, S>(loop, arrays, start + j * V::kSize), begun[j]);
      }
    }
  });
}

// The N of the Vec<T, N> on which a formula runs. More registers hide more latency, until the
// processor runs out of them.
constexpr int kWays = isa::kHasFewRegisters ? 2 : 4;

// Runs a formula that comes in one step or in two halves. It computes in T, on data of type S.
template <class T, class S, class... Steps>
void run_steps(const Loop& loop, Dtypes dtypes, Steps... steps) {
  if constexpr (sizeof...(Steps) == 1) {
    for_each_vector_of<Vec<T, kWays>, S>(loop, steps..., dtypes);
  } else {
    in_two_passes_of<Vec<T, kWays>, S>(loop, steps..., dtypes);
  }
}

// Runs a formula with every operand in the compute dtype, which is float or double.
template <class... Steps>
void for_each_vector(const Loop& loop, Steps... steps) {
  if (loop.compute == ScalarType::Double) {
    run_steps<double, double>(loop, {}, steps...);
  } else {
    run_steps<float, float>(loop, {}, steps...);
  }
}

}  // namespace myops

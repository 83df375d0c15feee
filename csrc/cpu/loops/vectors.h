// The loop of a kernel that is bound by arithmetic: for_each_block, a vector at a time.
#pragma once

#include "blocks.h"
#include "cpu/simd/vec.h"

namespace myops {

// One vector's worth of each operand, in arrays of S.
template <class V, class S = typename V::Scalar>
class Lanes {
 public:
  MYOPS_INLINE Lanes(const Loop& loop, const Pointers& arrays, int64_t index)
      : loop_(loop), arrays_(arrays), index_(index) {}

  MYOPS_INLINE V operator[](int operand) const {
    return V::template load<S>(arrays_[operand], index_);
  }

  // For an operand that is usually broadcast, and so lies in a buffer.
  MYOPS_INLINE V parameter(int operand) const {
    return V::template load_cached<S>(arrays_[operand], index_);
  }

  MYOPS_INLINE bool wants(int operand) const { return arrays_[operand] != nullptr; }

  MYOPS_INLINE void store(int operand, V value) const {
    value.template store<S>(arrays_[operand], index_);
  }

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

// Calls f(lanes) over the loop, in vectors of type V.
template <class V, class F>
void for_each_vector_of(const Loop& loop, F f) {
  static_assert(V::kSize <= kMaxGroup);
  for_each_block(loop, {}, V::kSize, [&](const Pointers& given, int64_t count) {
    // Local copies, which the stores cannot alias.
    const Pointers arrays = given;
    const F body = f;
    for (int64_t i = 0; i < count; i += V::kSize) {
      body(Lanes<V>(loop, arrays, i));
    }
  });
}

// Calls second(lanes, first(lanes)), with `first` running some vectors ahead.
template <class V, class First, class Second>
void in_two_passes_of(const Loop& loop, First first, Second second) {
  for_each_block(loop, {}, V::kSize, [&](const Pointers& given, int64_t count) {
    const Pointers arrays = given;
    const auto [begin, finish] = std::pair(first, second);
    constexpr int64_t kElementsAhead = 256, kVectors = kElementsAhead / V::kSize;
    std::invoke_result_t<First, Lanes<V>> begun[kVectors];
    for (int64_t start = 0; start < count; start += kElementsAhead) {
      const int64_t vectors = std::min(kVectors, (count - start) / V::kSize);
      for (int64_t j = 0; j < vectors; ++j) {
        begun[j] = begin(Lanes<V>(loop, arrays, start + j * V::kSize));
      }
      for (int64_t j = 0; j < vectors; ++j) {
        finish(Lanes<V>(loop, arrays, start + j * V::kSize), begun[j]);
      }
    }
  });
}

// Registers worked in step. More hide more latency, until they spill.
constexpr int kWays = isa::kHasFewRegisters ? 2 : 4;

// for_each_vector_of in the compute dtype, which is float or double.
template <class F>
void for_each_vector(const Loop& loop, F f) {
  if (loop.compute == ScalarType::Double) {
    for_each_vector_of<Vec<double, kWays>>(loop, f);
  } else {
    for_each_vector_of<Vec<float, kWays>>(loop, f);
  }
}

// The same for a formula in two halves. With a pass for each, fewer values are live at once, and
// the chains are short enough for the processor to overlap them.
template <class First, class Second>
void for_each_vector(const Loop& loop, First first, Second second) {
  if (loop.compute == ScalarType::Double) {
    in_two_passes_of<Vec<double, kWays>>(loop, first, second);
  } else {
    in_two_passes_of<Vec<float, kWays>>(loop, first, second);
  }
}

}  // namespace myops

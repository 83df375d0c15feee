// The loop of a kernel that is bound by arithmetic: for_each_block, a vector at a time.
#pragma once

#include "blocks.h"
#include "cpu/simd/vec.h"

namespace myops {

// One vector's worth of each operand.
template <class V>
class Lanes {
 public:
  MYOPS_INLINE Lanes(const Loop& loop, const Pointers& arrays, int64_t index)
      : loop_(loop), arrays_(arrays), index_(index) {}

  MYOPS_INLINE V operator[](int operand) const { return V::load(arrays_[operand], index_); }

  // For an operand that is usually broadcast, and so lies in a buffer.
  MYOPS_INLINE V parameter(int operand) const { return V::load_cached(arrays_[operand], index_); }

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

// Registers worked in step. More hide more latency, until they spill.
constexpr int kWays = 4;

// The same in vectors of N registers of the compute dtype, which is float or double.
template <int N = kWays, class F>
void for_each_vector(const Loop& loop, F f) {
  if (loop.compute == ScalarType::Double) {
    for_each_vector_of<Vec<double, N>>(loop, f);
  } else {
    for_each_vector_of<Vec<float, N>>(loop, f);
  }
}

}  // namespace myops

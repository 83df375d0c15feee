#include "math/lerp.h"

#include "cpu/loops/rows.h"
#include "cpu/loops/vectors.h"

namespace myops {
namespace {

enum { kSelf, kEnd, kWeight, kOut };

// The common 16-bit operands are converted in registers, not staged.
template <class T, class Self = T, class End = T, class Weight = T>
void run(const Loop& loop) {
  Ternary<T, Self, End, Weight, Lerp{}>::run(loop);
}

template <class Short>
void run_with_short_end(const Loop& loop) {
  auto is_short = [&](int k) { return loop.operands[k].dtype == kDtype<Short>; };
  if (!is_short(kSelf) || !is_short(kOut)) {
    run<float, float, Short>(loop);
  } else if (is_short(kWeight)) {
    run<float, Short, Short, Short>(loop);
  } else {
    run<float, Short, Short>(loop);
  }
}

template <class T>
void run_complex(const Loop& loop) {
  using V = Vec<T, 2>;
  for_each_block(loop, {}, V::kSize / 2, [&](const Pointers& arrays, int64_t count) {
    for (int64_t i = 0; i < 2 * count; i += V::kSize) {
      Lanes<V> lanes(loop, arrays, i);
      lanes.store(kOut, complex_lerp(lanes[kSelf], lanes[kEnd], lanes[kWeight]));
    }
  });
}

}  // namespace

MYOPS_KERNEL(lerp) {
  const ScalarType end = loop.operands[kEnd].dtype;
  switch (loop.compute) {
    case ScalarType::ComplexDouble:
      return run_complex<double>(loop);
    case ScalarType::ComplexFloat:
      return run_complex<float>(loop);
    case ScalarType::Double:
      return run<double>(loop);
    default:
      return end == ScalarType::BFloat16 ? run_with_short_end<BFloat16>(loop)
             : end == ScalarType::Half   ? run_with_short_end<Half>(loop)
                                         : run<float>(loop);
  }
}

}  // namespace myops

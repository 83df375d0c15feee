#include "cpu/loops/rows.h"
#include "cpu/loops/vectors.h"
#include "parameters.h"

namespace myops {
namespace {

enum { kGrad, kSelf, kEnd, kWeight, kGradSelf, kGradEnd, kGradWeight };

// Computes in T, on operands that are read and written as S.
template <class T, class S, class Weight = S>
void run(const Loop& loop) {
  using V = Vec<T, 2>;
  constexpr ScalarType s = kDtype<S>;
  for_each_block(loop, {s, s, s, kDtype<Weight>, s, s, s}, V::kSize,
                 [&](const Pointers& given, int64_t count) {
                   // Local copies, which the stores cannot alias.
                   const Pointers at = given;
                   const T weight_error = parameters_of<LerpBackwardParameters>(loop).weight_error;
                   for (int64_t i = 0; i < count; i += V::kSize) {
                     const Lanes<V, S> lanes(loop, at, i);
                     V grad = lanes[kGrad];
                     if (lanes.wants(kWeight)) {
                       V weight = Lanes<V, Weight>(loop, at, i)[kWeight];
                       lanes.emit(kGradSelf, grad * ((1 - weight) - weight_error));
                       lanes.emit(kGradEnd, grad * weight);
                     }
                     if (lanes.wants(kGradWeight)) {
                       lanes.emit(kGradWeight, grad * (lanes[kEnd] - lanes[kSelf]));
                     }
                   }
                 });
}

// Where every operand is 16-bit, they are converted in registers, not staged. The weight may be
// wider, and sums always are.
template <class Short>
bool run_if_short(const Loop& loop) {
  for (int k = 0; k < loop.count; ++k) {
    const Operand& o = loop.operands[k];
    if (o.data && o.dtype != kDtype<Short> && o.role != Role::Sum && k != kWeight) {
      return false;
    }
  }
  (loop.operands[kWeight].dtype == kDtype<Short> ? run<float, Short>
                                                 : run<float, Short, float>)(loop);
  return true;
}

}  // namespace

MYOPS_KERNEL(lerp_backward) {
  if (loop.compute == ScalarType::Double) {
    run<double, double>(loop);
  } else if (!run_if_short<BFloat16>(loop) && !run_if_short<Half>(loop)) {
    run<float, float>(loop);
  }
}

}  // namespace myops

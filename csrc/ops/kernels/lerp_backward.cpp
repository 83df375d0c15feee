// The gradients of a real lerp: grad * (1 - weight), grad * weight and grad * (end - self).
#include "cpu/loops/vectors.h"
#include "parameters.h"

namespace myops {
namespace {

enum { kGrad, kSelf, kEnd, kWeight, kGradSelf, kGradEnd, kGradWeight };

// Computes in T. The weight is read as Weight, and all else is read and written as S.
template <class T, class S, class Weight = S>
void write_gradients(const Loop& loop) {
  using V = Vec<T, 2>;
  constexpr ScalarType kData = kDtype<S>;
  const Dtypes dtypes = {kData, kData, kData, kDtype<Weight>, kData, kData, kData};
  for_each_block(loop, dtypes, V::kSize, [&](const Pointers& given, int64_t count) {
    // The compiler knows that no store changes these local copies, so it keeps them in registers.
    const Pointers at = given;
    const T weight_error = parameters_of<LerpBackwardParameters>(loop).weight_error;
    for (int64_t i = 0; i < count; i += V::kSize) {
      const Lanes<V, S> lanes(loop, at, i);
      V grad = lanes[kGrad];
      if (lanes.wants(kWeight)) {  // It is passed only when the gradient of an end is wanted.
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

// Whether every operand has this dtype, other than the weight and the float64 sums.
bool is_all_data_of(ScalarType dtype, const Loop& loop) {
  for (int k = 0; k < loop.count; ++k) {
    const Operand& operand = loop.operands[k];
    if (operand.data && operand.dtype != dtype && operand.role != Role::Sum && k != kWeight) {
      return false;
    }
  }
  return true;
}

// Converting 16-bit data in registers is up to twice as fast as converting it through buffers.
template <class Short>
void write_short_gradients(const Loop& loop) {
  if (loop.operands[kWeight].dtype == kDtype<Short>) {
    write_gradients<float, Short>(loop);
  } else {
    write_gradients<float, Short, float>(loop);
  }
}

}  // namespace

MYOPS_KERNEL(lerp_backward) {
  if (loop.compute == ScalarType::Double) {
    write_gradients<double, double>(loop);
  } else if (is_all_data_of(ScalarType::BFloat16, loop)) {
    write_short_gradients<BFloat16>(loop);
  } else if (is_all_data_of(ScalarType::Half, loop)) {
    write_short_gradients<Half>(loop);
  } else {
    write_gradients<float, float>(loop);
  }
}

}  // namespace myops

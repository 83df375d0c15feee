// box_cox, inv_box_cox and their gradients.
#include "cpu/loops/vectors.h"
#include "math/inv_box_cox.h"
#include "parameters.h"

namespace myops {
namespace {

enum { kSelf, kLambda, kShift, kOut };
enum { kGrad = kOut, kGradSelf, kGradLambda, kGradShift };

// Reads the arguments of the formulas from the lanes.
class Points {
 public:
  explicit Points(const Loop& loop) : eps_(parameters_of<BoxCoxParameters>(loop).eps) {}

  template <class V, class S>
  MYOPS_INLINE BoxCoxPoint<V> operator()(Lanes<V, S> lanes) const {
    return {lanes[kSelf], lanes.parameter(kLambda), lanes.parameter(kShift),
            typename V::Scalar(eps_)};
  }

 private:
  double eps_;
};

// The first half of box_cox and of its gradients, which takes the logarithm of self + shift.
auto logarithm_of(Points points) {
  return [points]<class V, class S>(Lanes<V, S> lanes)
             MYOPS_INLINE_LAMBDA { return FastLog<V>::at(points(lanes)); };
}

template <class Short, class... Steps>
void transform_short(const Loop& loop, Steps... steps) {
  const Dtypes dtypes = {kDtype<Short>, ScalarType::Float, ScalarType::Float, kDtype<Short>};
  run_steps<float, Short>(loop, dtypes, steps...);
}

// As for_each_vector, but a 16-bit `self` and its result are converted in registers. That spares
// them a pass through a buffer each, and lets their memory traffic overlap the arithmetic.
template <class... Steps>
void transform(const Loop& loop, Steps... steps) {
  switch (loop.operands[kSelf].dtype) {
    case ScalarType::BFloat16:
      return transform_short<BFloat16>(loop, steps...);
    case ScalarType::Half:
      return transform_short<Half>(loop, steps...);
    default:
      return for_each_vector(loop, steps...);
  }
}

}  // namespace

MYOPS_KERNEL(box_cox) {
  const Points points(loop);
  const auto power = [points](auto lanes, auto base) MYOPS_INLINE_LAMBDA {
    lanes.store(kOut, evaluate<BoxCox>(lanes, points, base)[0]);
  };
  transform(loop, logarithm_of(points), power);
}

MYOPS_KERNEL(box_cox_backward) {
  const Points points(loop);
  const auto gradients = [points]<class V>(Lanes<V> lanes, auto base) MYOPS_INLINE_LAMBDA {
    auto [by_t, by_lambda] = evaluate<BoxCoxPartials>(lanes, points, base);
    V grad = lanes[kGrad];
    V grad_t = chain(where(is_clamped(points(lanes)), V(0), grad), by_t);
    lanes.emit(kGradSelf, grad_t);
    lanes.emit(kGradShift, grad_t);
    lanes.emit(kGradLambda, chain(grad, by_lambda));
  };
  for_each_vector(loop, logarithm_of(points), gradients);
}

MYOPS_KERNEL(inv_box_cox) {
  transform(loop, [points = Points(loop)](auto lanes) MYOPS_INLINE_LAMBDA {
    lanes.store(kOut, evaluate<InvBoxCox>(lanes, points)[0]);
  });
}

MYOPS_KERNEL(inv_box_cox_backward) {
  for_each_vector(loop, [points = Points(loop)]<class V>(Lanes<V> lanes) MYOPS_INLINE_LAMBDA {
    auto [by_self, by_lambda, by_shift] = evaluate<InvBoxCoxPartials>(lanes, points);
    V grad = lanes[kGrad];
    lanes.emit(kGradSelf, chain(grad, by_self));
    lanes.emit(kGradLambda, chain(grad, by_lambda));
    lanes.emit(kGradShift, chain(grad, by_shift));
  });
}

}  // namespace myops

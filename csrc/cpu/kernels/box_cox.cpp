// box_cox, inv_box_cox and their gradients.
#include "cpu/loops/vectors.h"
#include "math/inv_box_cox.h"
#include "parameters.h"

namespace myops {
namespace {

enum { kSelf, kLambda, kShift, kOut };
enum { kGrad = kOut, kGradSelf, kGradLambda, kGradShift };

// Calls f(lanes, point), where point() reads the formulas' arguments.
template <class F>
void for_each_point(const Loop& loop, F f) {
  const double eps = parameters_of<BoxCoxParameters>(loop).eps;
  for_each_vector(loop, [eps, f]<class V>(Lanes<V> lanes) MYOPS_INLINE_LAMBDA {
    f(lanes, [&]() MYOPS_INLINE_LAMBDA {
      return BoxCoxPoint<V>{lanes[kSelf], lanes.parameter(kLambda), lanes.parameter(kShift),
                            typename V::Scalar(eps)};
    });
  });
}

template <class Formula>
void forward(const Loop& loop) {
  for_each_point(loop, [](auto lanes, auto point)
                           MYOPS_INLINE_LAMBDA { lanes.store(kOut, evaluate<Formula>(point)[0]); });
}

}  // namespace

MYOPS_KERNEL(box_cox) {
  forward<BoxCox>(loop);
}

MYOPS_KERNEL(inv_box_cox) {
  forward<InvBoxCox>(loop);
}

MYOPS_KERNEL(box_cox_backward) {
  for_each_point(loop, []<class V>(Lanes<V> lanes, auto point) MYOPS_INLINE_LAMBDA {
    auto [by_t, by_lambda] = evaluate<BoxCoxPartials>(point);
    V grad = lanes[kGrad];
    V grad_t = chain(where(is_clamped(point()), V(0), grad), by_t);
    lanes.emit(kGradSelf, grad_t);
    lanes.emit(kGradShift, grad_t);
    lanes.emit(kGradLambda, chain(grad, by_lambda));
  });
}

MYOPS_KERNEL(inv_box_cox_backward) {
  for_each_point(loop, []<class V>(Lanes<V> lanes, auto point) MYOPS_INLINE_LAMBDA {
    auto [by_self, by_lambda, by_shift] = evaluate<InvBoxCoxPartials>(point);
    V grad = lanes[kGrad];
    lanes.emit(kGradSelf, chain(grad, by_self));
    lanes.emit(kGradLambda, chain(grad, by_lambda));
    lanes.emit(kGradShift, chain(grad, by_shift));
  });
}

}  // namespace myops

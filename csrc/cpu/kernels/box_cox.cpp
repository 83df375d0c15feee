// box_cox, inv_box_cox and their gradients.
#include "cpu/loops/vectors.h"
#include "math/inv_box_cox.h"
#include "parameters.h"

namespace myops {
namespace {

enum { kSelf, kLambda, kShift, kOut };
enum { kGrad = kOut, kGradSelf, kGradLambda, kGradShift };

// Reads the formulas' arguments.
class Points {
 public:
  explicit Points(const Loop& loop) : eps_(parameters_of<BoxCoxParameters>(loop).eps) {}

  template <class V>
  MYOPS_INLINE BoxCoxPoint<V> operator()(Lanes<V> lanes) const {
    return {lanes[kSelf], lanes.parameter(kLambda), lanes.parameter(kShift),
            typename V::Scalar(eps_)};
  }

 private:
  double eps_;
};

// Calls f(points, lanes, base), where base is the lanes' FastLog.
template <class F>
void for_each_base(const Loop& loop, F f) {
  const Points points(loop);
  const auto run = [&](auto is_shifted) {
    for_each_vector(
        loop,
        [=]<class V>(Lanes<V> lanes) MYOPS_INLINE_LAMBDA {
          return is_shifted ? FastLog<V>::at(points(lanes)) : FastLog<V>::unshifted(points(lanes));
        },
        [=](auto lanes, auto base) MYOPS_INLINE_LAMBDA { f(points, lanes, base); });
  };
  parameters_of<BoxCoxParameters>(loop).has_shift ? run(std::true_type()) : run(std::false_type());
}

}  // namespace

MYOPS_KERNEL(box_cox) {
  for_each_base(loop, [](Points points, auto lanes, auto base) MYOPS_INLINE_LAMBDA {
    lanes.store(kOut, evaluate<BoxCox>(lanes, points, base)[0]);
  });
}

MYOPS_KERNEL(box_cox_backward) {
  for_each_base(loop, []<class V>(Points points, Lanes<V> lanes, auto base) MYOPS_INLINE_LAMBDA {
    auto [by_t, by_lambda] = evaluate<BoxCoxPartials>(lanes, points, base);
    V grad = lanes[kGrad];
    V grad_t = chain(where(is_clamped(points(lanes)), V(0), grad), by_t);
    lanes.emit(kGradSelf, grad_t);
    lanes.emit(kGradShift, grad_t);
    lanes.emit(kGradLambda, chain(grad, by_lambda));
  });
}

MYOPS_KERNEL(inv_box_cox) {
  for_each_vector(loop, [points = Points(loop)](auto lanes) MYOPS_INLINE_LAMBDA {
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

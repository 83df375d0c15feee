// yeo_johnson, inv_yeo_johnson and their gradients.
#include "math/yeo_johnson.h"

#include "cpu/loops/vectors.h"

namespace myops {
namespace {

enum { kSelf, kLambda, kOut };
enum { kGrad = kOut, kGradSelf, kGradLambda };

template <class Formula, class V>
MYOPS_INLINE auto evaluate_at(Lanes<V> lanes) {
  return evaluate<Formula>([&]() MYOPS_INLINE_LAMBDA {
    return yeo_johnson_point(lanes[kSelf], lanes.parameter(kLambda));
  });
}

template <class Formula>
void forward(const Loop& loop) {
  for_each_vector(loop, [](auto lanes) MYOPS_INLINE_LAMBDA {
    lanes.store(kOut, with_sign_of(lanes.parameter(kSelf), evaluate_at<Formula>(lanes)[0]));
  });
}

template <class Partials>
void backward(const Loop& loop) {
  for_each_vector(loop, [](auto lanes) MYOPS_INLINE_LAMBDA {
    auto partials = evaluate_at<Partials>(lanes);
    auto grad = lanes[kGrad];
    lanes.emit(kGradSelf, chain(grad, partials[0]));
    lanes.emit(kGradLambda, chain(grad, partials[1]));
  });
}

}  // namespace

MYOPS_KERNEL(yeo_johnson) {
  forward<BoxCox>(loop);
}

MYOPS_KERNEL(inv_yeo_johnson) {
  forward<InvBoxCox>(loop);
}

MYOPS_KERNEL(yeo_johnson_backward) {
  backward<BoxCoxPartials>(loop);
}

MYOPS_KERNEL(inv_yeo_johnson_backward) {
  backward<InvBoxCoxPartials>(loop);
}

}  // namespace myops

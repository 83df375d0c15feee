// yeo_johnson, inv_yeo_johnson and their gradients.
#include "math/yeo_johnson.h"

#include "cpu/loops/vectors.h"

namespace myops {
namespace {

enum { kSelf, kLambda, kOut };
enum { kGrad = kOut, kGradSelf, kGradLambda };

// Yeo-Johnson is Box-Cox of |self| + 1, with a power of 2 - lambda where self is negative.
constexpr auto kPoint = [](auto lanes) MYOPS_INLINE_LAMBDA {
  return yeo_johnson_point(lanes[kSelf], lanes.parameter(kLambda));
};

// The first half of the forward formulas, which takes the logarithm. The inverse has no such half,
// so `base` below is either one argument or none.
constexpr auto kBase = []<class V>(Lanes<V> lanes)
                           MYOPS_INLINE_LAMBDA { return FastLog<V>::at(kPoint(lanes)); };

template <class Formula>
constexpr auto kValues = [](auto lanes, auto... base) MYOPS_INLINE_LAMBDA {
  auto [size] = evaluate<Formula>(lanes, kPoint, base...);
  lanes.store(kOut, with_sign_of(lanes.parameter(kSelf), size));
};

template <class Partials>
constexpr auto kGradients = [](auto lanes, auto... base) MYOPS_INLINE_LAMBDA {
  auto by = evaluate<Partials>(lanes, kPoint, base...);
  auto grad = lanes[kGrad];
  lanes.emit(kGradSelf, chain(grad, by[0]));
  lanes.emit(kGradLambda, chain(grad, by[1]));
};

}  // namespace

MYOPS_KERNEL(yeo_johnson) {
  for_each_vector(loop, kBase, kValues<BoxCox>);
}

MYOPS_KERNEL(yeo_johnson_backward) {
  for_each_vector(loop, kBase, kGradients<BoxCoxPartials>);
}

MYOPS_KERNEL(inv_yeo_johnson) {
  for_each_vector(loop, kValues<InvBoxCox>);
}

MYOPS_KERNEL(inv_yeo_johnson_backward) {
  for_each_vector(loop, kGradients<InvBoxCoxPartials>);
}

}  // namespace myops

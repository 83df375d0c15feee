// yeo_johnson, inv_yeo_johnson and their gradients.
#include "math/yeo_johnson.h"

#include "cpu/loops/vectors.h"

namespace myops {
namespace {

enum { kSelf, kLambda, kOut };
enum { kGrad = kOut, kGradSelf, kGradLambda };

template <class V>
MYOPS_INLINE auto point_at(Lanes<V> lanes) {
  return yeo_johnson_point(lanes[kSelf], lanes.parameter(kLambda));
}

constexpr auto kBase = []<class V>(Lanes<V> lanes)
                           MYOPS_INLINE_LAMBDA { return FastLog<V>::at(point_at(lanes)); };

template <class Formula>
constexpr auto kValues = [](auto lanes, auto... base) MYOPS_INLINE_LAMBDA {
  auto [size] = evaluate<Formula>([&]() MYOPS_INLINE_LAMBDA { return point_at(lanes); }, base...);
  lanes.store(kOut, with_sign_of(lanes.parameter(kSelf), size));
};

template <class Partials>
constexpr auto kGradients = [](auto lanes, auto... base) MYOPS_INLINE_LAMBDA {
  auto by = evaluate<Partials>([&]() MYOPS_INLINE_LAMBDA { return point_at(lanes); }, base...);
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

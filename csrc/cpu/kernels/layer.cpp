// Both layers, in both directions, and their gradients.
#include "math/layer.h"

#include <cmath>

#include "cpu/loops/vectors.h"
#include "parameters.h"

namespace myops {
namespace {

enum { kSelf, kLambda, kOffset, kScale, kShift, kFloor, kMean, kStd, kLow, kHigh, kSpan };
enum { kNonnegative = kSpan + 1, kOut };
enum { kGrad = kOut, kGradSelf, kGradLambda };

constexpr auto kPoint = []<class V>(Lanes<V> lanes) MYOPS_INLINE_LAMBDA {
  const auto state = [&](int k) MYOPS_INLINE_LAMBDA { return lanes.parameter(k); };
  return LayerPoint<V>{lanes[kSelf],  state(kLambda), state(kOffset), state(kScale),
                       state(kShift), state(kFloor),  state(kMean),   state(kStd),
                       state(kLow),   state(kHigh),   state(kSpan)};
};

template <class Curve>
constexpr auto kBase = [](auto lanes) MYOPS_INLINE_LAMBDA {
  auto p = kPoint(lanes);
  return Layer<Curve>::base(p, p.self - p.offset);
};

// With tails the inverse is finite, and not negative for a feature that never was.
template <class V>
MYOPS_INLINE V within_domain(Lanes<V> lanes, V x, V greatest) {
  V least = where(lanes.parameter(kNonnegative) > 0, V(0), -greatest);
  return where(lanes.parameter(kSpan) > 0, min(greatest, max(least, x)), x);
}

template <class Curve>
void values(const Loop& loop, LayerParameters given) {
  if (given.inverse) {
    for_each_vector(loop, [given]<class V>(Lanes<V> lanes) MYOPS_INLINE_LAMBDA {
      V x = evaluate<LayerInverse<Curve>>(lanes, kPoint)[0] + lanes.parameter(kOffset);
      lanes.store(kOut, within_domain(lanes, x, V(given.greatest)));
    });
  } else {
    for_each_vector(
        loop, kBase<Curve>, [given]<class V>(Lanes<V> lanes, auto base) MYOPS_INLINE_LAMBDA {
          V y = evaluate<LayerForward<Curve>>(lanes, kPoint, base)[0], x = lanes.parameter(kSelf);
          lanes.store(kOut, std::isnan(given.missing) ? y : where(x == x, y, V(given.missing)));
        });
  }
}

template <class V>
MYOPS_INLINE void emit_gradients(Lanes<V> lanes, typename V::Mask flat, V by_self, V by_lambda) {
  V grad = where(flat, V(0), lanes[kGrad]);
  lanes.emit(kGradSelf, chain(grad, by_self));
  lanes.emit(kGradLambda, chain(grad, by_lambda));
}

template <class Curve>
void gradients(const Loop& loop, LayerParameters given) {
  if (given.inverse) {
    for_each_vector(loop, [given]<class V>(Lanes<V> lanes) MYOPS_INLINE_LAMBDA {
      auto [d, by_self, by_lambda] = evaluate<LayerInversePartials<Curve>>(lanes, kPoint);
      V x = d + lanes.parameter(kOffset), kept = within_domain(lanes, x, V(given.greatest));
      emit_gradients(lanes, (kept < x) | (kept > x), by_self, by_lambda);
    });
  } else {
    for_each_vector(
        loop, kBase<Curve>, [given]<class V>(Lanes<V> lanes, auto base) MYOPS_INLINE_LAMBDA {
          auto [by_self, by_lambda] = evaluate<LayerForwardPartials<Curve>>(lanes, kPoint, base);
          V x = lanes.parameter(kSelf), missing = given.missing;
          emit_gradients(lanes, (x != x) & (missing == missing), by_self, by_lambda);
        });
  }
}

}  // namespace

MYOPS_KERNEL(power_layer) {
  const auto& given = parameters_of<LayerParameters>(loop);
  (given.yeo_johnson ? values<YeoJohnsonCurve> : values<BoxCoxCurve>)(loop, given);
}

MYOPS_KERNEL(power_layer_backward) {
  const auto& given = parameters_of<LayerParameters>(loop);
  (given.yeo_johnson ? gradients<YeoJohnsonCurve> : gradients<BoxCoxCurve>)(loop, given);
}

}  // namespace myops

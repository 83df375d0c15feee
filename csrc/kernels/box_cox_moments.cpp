// The sums that one Newton step on the Box-Cox likelihood needs.
#include "blocks.h"
#include "box_cox_math.h"

namespace myops {
namespace {

enum { kSelf, kLambda, kShift, kCenter, kFirstSum };

// With c = log(x + shift) - center, y is the transform of e^c, and y1 and y2 are its derivatives
// by lambda. An element whose logarithm is not finite is left out.
template <class V>
MYOPS_INLINE void moments(Lanes<V> lanes) {
  auto t = positive_sum(lanes[kSelf], lanes[kShift]);
  auto present = (t.hi > 0) & (t.hi < FormatOf<V>::kInf);
  auto u = log<V>({where(present, t.hi, 1), t.lo}, 0);
  V c = where(present, (u.hi - lanes[kCenter]) + u.lo, 0), lambda = lanes[kLambda];
  Exp<V> e({lambda * c, 0});
  V y = transform(e, lambda, {c, 0}), y1 = transform_by_lambda(e, lambda, {c, 0});
  // y2 only sizes the step, so a short Taylor series will do.
  constexpr double kSeries[] = {1. / 3, 1. / 4, 1. / 10, 1. / 36, 1. / 168, 1. / 960};
  V y2 = where(e.small, c * c * c * polynomial(e.r, kSeries),
               (c * c * fma(lambda, y, 1) - 2 * y1) / lambda);

  int operand = kFirstSum;
  for (const V& term :
       {where(present, V(1), 0), c, y, y1, y2, y * y, y * y1, fma(y, y2, y1 * y1)}) {
    lanes.emit(operand++, term);
  }
}

}  // namespace

MYOPS_KERNEL(box_cox_moments) {
  using V = Vec<double, 4>;
  for_each_block(loop, {}, V::kSize, [&](const Pointers& arrays, int64_t count) {
    for (int64_t i = 0; i < count; i += V::kSize) {
      moments(Lanes<V>(loop, arrays, i));
    }
  });
}

}  // namespace myops

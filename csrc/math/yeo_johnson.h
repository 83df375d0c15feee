// The Yeo-Johnson transform and its inverse. Each is its Box-Cox counterpart with a shift of 1, and
// below 0 the mirror image of that with 2 - lambda.
#pragma once

#include "inv_box_cox.h"

namespace myops {

// The Box-Cox problem of one side. 2 - lambda is taken exactly: a power would multiply its rounding
// error by the exponent.
template <class V>
MYOPS_INLINE BoxCoxPoint<V, true> side_of_zero(typename V::Mask negative, V distance, V lambda,
                                               V shift = 1) {
  auto mirrored = two_sum(V(2), -lambda);
  return {distance, where(negative, mirrored.hi, lambda), shift, /*eps=*/0,
          where(negative, mirrored.lo, 0)};
}

// Hand this to BoxCox or InvBoxCox, and give the result the sign of x. In their derivatives the
// mirror's signs cancel.
template <class V>
MYOPS_INLINE BoxCoxPoint<V, true> yeo_johnson_point(V x, V lambda) {
  return side_of_zero(x < 0, abs(x), lambda);
}

}  // namespace myops

// The Yeo-Johnson transform and its inverse, in terms of Box-Cox with a shift of 1:
//
//   yeo_johnson(x, lambda) =  box_cox(x, lambda)        for x >= 0,
//                            -box_cox(-x, 2 - lambda)   for x < 0.
//
// The inverse is made from that of Box-Cox in the same way.
// Range: any input.
// Error: at most 4 ULP in either direction. The derivatives have the error of Box-Cox's.
#pragma once

#include "inv_box_cox.h"

namespace myops {

// Returns the arguments of Box-Cox for a point at `distance` from 0. The power 2 - lambda is kept
// in two parts, because t^power would multiply its rounding error by log t.
template <class V>
MYOPS_INLINE BoxCoxPoint<V, true> side_of_zero(typename V::Mask negative, V distance, V lambda,
                                               V shift = 1) {
  auto mirrored = two_sum(V(2), -lambda);
  return {distance, where(negative, mirrored.hi, lambda), shift, /*eps=*/0,
          where(negative, mirrored.lo, 0)};
}

// The caller passes this to BoxCox or InvBoxCox, and gives the result the sign of x. The
// derivatives need no sign: below 0 the result, x and lambda are all negated, and two signs cancel.
template <class V>
MYOPS_INLINE BoxCoxPoint<V, true> yeo_johnson_point(V x, V lambda) {
  return side_of_zero(x < 0, abs(x), lambda);
}

}  // namespace myops

// The operand order of a Box-Cox transform's kernels.
#pragma once

#include "blocks.h"

namespace myops {

enum { kSelf, kLambda, kShift, kOut };
enum { kGrad = kOut, kGradSelf, kGradLambda, kGradShift };

// A gradient of 0 stays 0 whatever the derivative is, so a masked NaN cannot poison a sum.
template <class V>
MYOPS_INLINE V chain(V grad, V derivative) {
  return where(grad == 0, V(0), grad * derivative);
}

}  // namespace myops

// What operators pass to their kernels beside the operands.
#pragma once

namespace myops {

struct BoxCoxParameters {
  double eps;  // -inf for no clamp
};

}  // namespace myops

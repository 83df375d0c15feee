// What operators pass to their kernels beside the operands.
#pragma once

namespace myops {

struct BoxCoxParameters {
  double eps;  // -inf for no clamp
};

struct LayerParameters {
  bool yeo_johnson, inverse;
  double missing;   // the output for a NaN
  double greatest;  // finite value of the result's dtype
};

}  // namespace myops

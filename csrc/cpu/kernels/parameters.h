// What operators pass to their kernels beside the operands.
#pragma once

#include <cstdint>

namespace myops {

struct BoxCoxParameters {
  double eps;      // -inf for no clamp
  bool has_shift;  // if not, the operand holds 0
};

struct LerpBackwardParameters {
  // What a float64 weight loses as a float32. Near 1, that is a large part of 1 - weight.
  double weight_error;
};

struct StochasticParameters {
  uint32_t key0, key1;
};

}  // namespace myops

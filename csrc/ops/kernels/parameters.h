// What operators pass to their kernels beside the operands.
#pragma once

#include <cstdint>

namespace myops {

struct BoxCoxParameters {
  double eps;  // -inf for no clamp
};

struct LerpBackwardParameters {
  // weight - float(weight), for a 0-dim float64 weight. Near 1 this rounding error is a large part
  // of 1 - weight, so the kernel subtracts it as well.
  double weight_error;
};

// The key of the hash that turns an element's index into its random bits.
struct StochasticParameters {
  uint32_t key0, key1;
};

}  // namespace myops

// Stochastic rounding of an update, and what else the operators without a derivative share.
#pragma once

#include "ops/kernels/parameters.h"
#include "ops/lerp.h"

namespace myops {

inline const KernelRef kStochasticKernel("stochastic_lerp");

inline bool is_short(const Tensor& tensor) {
  return tensor.dtype() == at::kBFloat16 || tensor.dtype() == at::kHalf;
}

inline std::string pair_name(size_t pair) {
  return "foreach_lerp_ (pair " + std::to_string(pair) + ")";
}

void check_seed(std::string_view op, const Tensor& seed);

// The keys of the random bits for one pair of a call.
StochasticParameters keys_of(const Tensor& seed, int64_t stream);

Plan stochastic_plan(const Tensor& out, const Tensor& self, const Tensor& end,
                     const Weight& weight);

// Calls _stochastic_lerp through the dispatcher.
Tensor stochastic_lerp(const Tensor& self, const Tensor& end, const Tensor& weight,
                       const Tensor& seed, int64_t stream);

// Makes the Autograd kernel of an operator whose arguments are self, end, weight and perhaps a
// seed.
torch::CppFunction not_differentiable();

}  // namespace myops

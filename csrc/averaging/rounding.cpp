// _stochastic_lerp is one stochastic update out of place, for functionalized programs.
#include "rounding.h"

#include <ATen/ops/empty_like.h>
#include <c10/util/strides.h>

#include "autograd/compat.h"
#include "cpu/launch/memory.h"

namespace myops {
namespace rounding_file {

Tensor stochastic_lerp_cpu(const Tensor& self, const Tensor& end, const Tensor& weight,
                           const Tensor& seed, int64_t stream) {
  check_update("_stochastic_lerp", self, end, weight);
  check_seed("_stochastic_lerp", seed);
  TORCH_CHECK(is_short(self), "_stochastic_lerp: self must be bfloat16 or float16");
  const Tensor result = at::empty_like(self);
  const StochasticParameters keys = keys_of(seed, stream);
  stochastic_plan(result, self, end, weight)
      .run({.kernel = kStochasticKernel, .compute = at::kFloat, .parameters = &keys});
  return result;
}

void refuse_derivatives(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        c10::Stack* stack) {
  constexpr size_t kSeed = 3;
  const auto& formals = op.schema().arguments();
  const auto arguments = torch::jit::last(*stack, formals.size());
  const bool is_stochastic = arguments.size() > kSeed && !arguments[kSeed].isNone();
  for (size_t k = 0; k < kSeed; ++k) {
    const auto items = arguments[k].isList() ? arguments[k].toListRef() : arguments.slice(k, 1);
    for (size_t i = 0; i < items.size(); ++i) {
      if (needs_derivative(tensor_or_undefined(items[i]))) {
        TORCH_CHECK(!is_stochastic, items.size() == 1 ? "lerp_" : pair_name(i), ": ",
                    formals[k].name(),
                    " requires grad, and stochastic rounding has no derivative; call it under "
                    "torch.no_grad()");
        TORCH_CHECK(false, pair_name(i), ": ", formals[k].name(),
                    " requires grad, and foreach_lerp_ has no derivative; call it under "
                    "torch.no_grad() or use lerp_");
      }
    }
  }
  const at::AutoDispatchBelowAutograd guard;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

}  // namespace rounding_file

void check_seed(std::string_view op, const Tensor& seed) {
  TORCH_CHECK(seed.dim() == 0 && seed.dtype() == at::kLong, op, ": seed must be a 0-dim int64");
}

// Each pair of a call is a stream with random bits of its own. Adding multiples of large odd
// numbers to the two halves of the seed gives the streams keys that are far apart.
StochasticParameters keys_of(const Tensor& seed, int64_t stream) {
  check_storage(seed);
  const auto bits = uint64_t(seed.item<int64_t>());
  return {uint32_t(bits + stream * 0x9e3779b9ULL), uint32_t((bits >> 32) + stream * 0x85ebca6bULL)};
}

Plan stochastic_plan(const Tensor& out, const Tensor& self, const Tensor& end,
                     const Weight& weight) {
  // An element's random bits follow its row-major index, whatever the strides of self are. So the
  // plan counts positions in a contiguous view of the same memory. That view is within bounds,
  // because a self that does not overlap itself covers at least as many elements.
  const Tensor index = self.is_contiguous()
                           ? self
                           : self.as_strided(self.sizes(), c10::contiguous_strides(self.sizes()));
  return Plan({self, end, weight.input(), Input(index, Role::Index)}, out);
}

Tensor stochastic_lerp(const Tensor& self, const Tensor& end, const Tensor& weight,
                       const Tensor& seed, int64_t stream) {
  static const auto op = find_op<decltype(stochastic_lerp)>("_stochastic_lerp");
  return op.call(self, end, weight, seed, stream);
}

torch::CppFunction not_differentiable() {
  return torch::dispatch(
      c10::DispatchKey::Autograd,
      torch::CppFunction::makeFromBoxedFunction<rounding_file::refuse_derivatives>());
}

void define_rounding(torch::Library& m) {
  define(m,
         "_stochastic_lerp(Tensor self, Tensor end, Tensor weight, Tensor seed, int stream) -> "
         "Tensor");
  m.impl("_stochastic_lerp", on_cpu(TORCH_FN(rounding_file::stochastic_lerp_cpu)));
  m.impl("_stochastic_lerp", not_differentiable());
}

}  // namespace myops

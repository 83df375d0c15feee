// _power_layer and its backward, which programs exported with version 2 of the state hold. Both
// translate their arguments and call _layer.
#include <ATen/ops/ones_like.h>
#include <ATen/ops/zeros_like.h>

#include "ops/support/common.h"

namespace myops {
namespace stored_layer_file {

constexpr char kStoredArguments[] =
    "Tensor self, Tensor lambda1, Tensor offset, Tensor scale, Tensor lambda2, Tensor floor, "
    "Tensor mean, Tensor std, Tensor low, Tensor high, Tensor span, Tensor nonnegative, "
    "bool yeo_johnson, bool inverse, bool tails, float? nan";
enum { kData, kLambda1, kSpan = 10, kNonnegative, kIsYeoJohnson, kIsInverse, kTails, kMissing };
constexpr int kStoredArity = kMissing + 1;

Arguments translated(at::ArrayRef<c10::IValue> stored) {
  Arguments arguments = {stored[kData], stored[kLambda1]};
  const auto at_least_float32 = [&](int i) {
    const Tensor& buffer = stored[i].toTensor();
    return buffer.to(c10::promoteTypes(buffer.scalar_type(), at::kFloat));
  };
  for (int i = kLambda1 + 1; i <= kSpan; ++i) {
    arguments.emplace_back(at_least_float32(i));
  }
  // In version 2, a span of 0 meant that a feature had no tails.
  const Tensor span = at_least_float32(kSpan);
  arguments.emplace_back(stored[kTails].toBool() ? span.gt(0) : at::zeros_like(span));
  arguments.emplace_back(at_least_float32(kNonnegative));
  arguments.emplace_back(at::ones_like(span));  // no damping
  arguments.emplace_back(int64_t(stored[kIsYeoJohnson].toBool()));
  arguments.emplace_back(/*standardize=*/true);
  arguments.emplace_back(int64_t(stored[kIsInverse].toBool()));
  arguments.push_back(stored[kMissing]);
  const Tensor &data = stored[kData].toTensor(), &lambda1 = stored[kLambda1].toTensor();
  arguments.emplace_back(data.is_floating_point() ? data.scalar_type() : lambda1.scalar_type());
  return arguments;
}

// Translates the layer's arguments on the stack, which `Trailing` others follow, and calls `name`.
template <int Trailing>
void forward_to(const char* name, c10::Stack* stack) {
  const auto stored = torch::jit::last(*stack, kStoredArity + Trailing);
  const Arguments arguments = translated(stored);
  const auto position = stack->erase(stack->end() - stored.size(), stack->end() - Trailing);
  stack->insert(position, arguments.begin(), arguments.end());
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(stack);
}

void stored_layer(const c10::OperatorHandle&, c10::Stack* stack) {
  forward_to<0>("myops::_layer", stack);
}

void stored_layer_backward(const c10::OperatorHandle&, c10::Stack* stack) {
  forward_to<1>("myops::_layer_backward", stack);
}

}  // namespace stored_layer_file

void define_stored_layer(torch::Library& m) {
  using namespace stored_layer_file;
  using torch::CppFunction;
  define(m, "_power_layer", c10::str("(", kStoredArguments, ") -> Tensor"));
  define(
      m, "_power_layer_backward",
      c10::str("(Tensor grad, ", kStoredArguments, ", bool[2] output_mask) -> (Tensor, Tensor)"));
  for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd,
                         c10::DispatchKey::FuncTorchBatchedDecomposition}) {
    m.impl("_power_layer", key, CppFunction::makeFromBoxedFunction<stored_layer>());
    m.impl("_power_layer_backward", key,
           CppFunction::makeFromBoxedFunction<stored_layer_backward>());
  }
}

}  // namespace myops

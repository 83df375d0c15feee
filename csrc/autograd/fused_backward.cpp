#include "fused_backward.h"

#include <ATen/OpMathType.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DefaultDtype.h>

#include <numeric>

namespace myops {

Tensors FusedBackward::operator()(const at::Tensor& grad, const Arguments& arguments,
                                  Needs needs) const {
  c10::List<bool> mask;
  for (size_t i = 0; i < count_; ++i) {
    mask.push_back(needs[i]);
  }
  c10::Stack stack = {grad};
  stack.insert(stack.end(), arguments.begin(), arguments.end());
  stack.emplace_back(std::move(mask));
  const std::string name = std::string("myops::") + name_;
  c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "").callBoxed(stack);
  Tensors results(count_);
  std::ranges::transform(stack, results.begin(), tensor_or_undefined);
  return results;
}

at::Tensor FusedBackward::partial(size_t index, Arguments arguments,
                                  const at::Tensor& tangent) const {
  // The Jacobian of an elementwise operator is diagonal, so the backward operator also serves
  // forward mode. It would sum and round the product to the argument's shape and dtype. To prevent
  // that, the argument is passed at the shape of self and in the dtype of the computation.
  const at::Tensor self = arguments[0].toTensor();
  at::Tensor argument = arguments[index].toTensor();
  if (argument.scalar_type() != at::kDouble) {
    const at::ScalarType result_dtype =
        self.is_floating_point() ? self.scalar_type() : c10::get_default_dtype_as_scalartype();
    argument = argument.to(at::toOpMathType(result_dtype));
  }
  if (argument.dim() == 0) {
    // A number arrives as a plain 0-dim tensor on the CPU. Adding it to a zero gives it the device
    // and the tensor subclass of self, and unlike a copy does not wait for the device.
    argument = self.new_zeros({}, argument.scalar_type()).add(argument);
  }
  arguments[index] = argument.expand_as(self);
  return (*this)(tangent, arguments, Needs().set(index))[index];
}

at::Tensor FusedBackward::jvp(const Tensors& tangents, const Arguments& arguments) const {
  at::Tensor sum;
  for (size_t i = 0; i < count_; ++i) {
    if (tangents[i].defined()) {
      sum = plus(sum, partial(i, arguments, tangents[i]));
    }
  }
  return sum;
}

Derivatives FusedBackward::derivatives(const char* node, int arity) const {
  std::vector<int> all(arity);
  std::iota(all.begin(), all.end(), 0);
  return {
      .name = node,
      .reads = std::vector(count_, all),
      .backward = [fused = *this](const Tensors& grads, const Arguments& arguments,
                                  Needs needs) { return fused(grads[0], arguments, needs); },
      .jvp = [fused = *this](
                 const Tensors& tangents,
                 const Arguments& arguments) { return Tensors{fused.jvp(tangents, arguments)}; },
  };
}

}  // namespace myops

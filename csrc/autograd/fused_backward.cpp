#include "fused_backward.h"

#include <ATen/OpMathType.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DefaultDtype.h>

#include <numeric>

namespace myops {

at::Tensor at_compute_dtype(const at::Tensor& tensor, const at::Tensor& self) {
  return tensor.to(at::toOpMathType(
      self.is_floating_point() ? self.scalar_type() : c10::get_default_dtype_as_scalartype()));
}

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
  Tensors gradients(count_);
  std::ranges::transform(stack, gradients.begin(), tensor_or_undefined);
  return gradients;
}

at::Tensor FusedBackward::partial(size_t index, Arguments arguments,
                                  const at::Tensor& vector) const {
  // At self's shape and the compute dtype, the argument's gradient is neither summed nor rounded.
  const at::Tensor self = arguments[0].toTensor();
  at::Tensor argument = arguments[index].toTensor();
  if (argument.scalar_type() != at::kDouble) {
    argument = at_compute_dtype(argument, self);
  }
  if (argument.dim() == 0) {
    // It may stand for a number. This gives it self's device and subclass, with no transfer.
    argument = self.new_zeros({}, argument.scalar_type()).add(argument);
  }
  arguments[index] = argument.expand_as(self);
  return (*this)(vector, arguments, Needs().set(index))[index];
}

at::Tensor FusedBackward::directional(const Arguments& arguments, at::TensorList vectors) const {
  at::Tensor sum;
  for (size_t i = 0; i < count_; ++i) {
    if (vectors[i].defined()) {
      sum = plus(sum, partial(i, arguments, vectors[i]));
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
      .jvp =
          [fused = *this](const Tensors& tangents, const Arguments& arguments) {
            return Tensors{fused.directional(arguments, tangents)};
          },
  };
}

}  // namespace myops

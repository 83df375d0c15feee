// First derivatives of an elementwise operator, all from one operator that computes its gradients.
#pragma once

#include "derivatives.h"

namespace myops {

// Describes the operator `name(grad, <the forward operator's arguments>, bool[count] output_mask)`,
// which returns the gradients of the first `count` arguments. The first of those must have the
// result's shape.
//
// That operator is called through the dispatcher, so its own derivatives supply the higher orders.
class FusedBackward {
 public:
  constexpr FusedBackward(const char* name, size_t count) : name_(name), count_(count) {}

  // Both modes of autograd for the forward operator, which has `arity` arguments. `node` is the
  // name that its grad_fn shows.
  Derivatives derivatives(const char* node, int arity) const;

  // Calls the backward operator.
  Tensors operator()(const at::Tensor& grad, const Arguments& arguments, Needs needs) const;

 private:
  // The derivative by argument `index` at each element, times `tangent`.
  at::Tensor partial(size_t index, Arguments arguments, const at::Tensor& tangent) const;

  // The result's tangent, which is the sum of `partial` over the arguments that have a tangent.
  at::Tensor jvp(const Tensors& tangents, const Arguments& arguments) const;

  const char* name_;
  size_t count_;
};

}  // namespace myops

// First derivatives of an elementwise operator, all from one operator that computes its gradients.
#pragma once

#include "derivatives.h"

namespace myops {

// Stands for `name(grad, <the operator's arguments>, bool[count] output_mask)`, which returns the
// gradients of the first `count` arguments. The first argument has the result's shape.
//
// Its calls go through the dispatcher, so they are differentiable.
class FusedBackward {
 public:
  constexpr FusedBackward(const char* name, size_t count) : name_(name), count_(count) {}

  Tensors operator()(const at::Tensor& grad, const Arguments& arguments, Needs needs) const;

  // The derivative by argument `index` at each element, times `vector`.
  at::Tensor partial(size_t index, Arguments arguments, const at::Tensor& vector) const;

  // The Jacobian times one vector for each argument.
  at::Tensor directional(const Arguments& arguments, at::TensorList vectors) const;

  // Those of the operator itself, which has `arity` arguments.
  Derivatives derivatives(const char* node, int arity) const;

 private:
  const char* name_;
  size_t count_;
};

// The tensor in the floating dtype in which an operator on `self` computes.
at::Tensor at_compute_dtype(const at::Tensor& tensor, const at::Tensor& self);

}  // namespace myops

// For the overloads that take numbers. Each wraps them in 0-dim tensors and calls the tensor form.
//
// Python tries an operator's overloads in the order of their definition, and matches arguments from
// left to right. A Scalar or a list also accepts a tensor, whose gradient would be lost. So where
// two signatures first differ, the one that takes a tensor must be defined first.
#pragma once

#include <ATen/ops/scalar_tensor.h>

#include "common.h"

namespace myops {

inline Tensor wrap_number(const at::Scalar& number, ScalarType dtype, at::Device device) {
  if (number.isSymFloat()) {
    // A compiler follows a changing float only through a product that is written in Python.
    static const auto multiply = find_op<Tensor(const Tensor&, const at::Scalar&)>("_multiply");
    return multiply.call(at::scalar_tensor(1, at::kDouble), number).to(dtype);
  }
  return at::scalar_tensor(number, at::dtype(dtype).device(device));
}

// A lambda or a shift. A number keeps all its digits, in a CPU tensor that goes with any device.
inline Tensor as_parameter(const at::Scalar& number) {
  return wrap_number(number, number.isComplex() ? at::kComplexDouble : at::kDouble, at::kCPU);
}

template <class AnyTensor>
const AnyTensor& as_parameter(const AnyTensor& tensor) {
  return tensor;
}

}  // namespace myops

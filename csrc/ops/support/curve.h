// What the CPU functions of the curves share. A curve maps each element of `self`, with parameters
// that broadcast to it.
#pragma once

#include "autograd/fused_backward.h"
#include "common.h"

namespace myops {

// The names of a curve's operator, of its backward operator and of its grad_fn, and the kernel that
// each operator runs.
struct CurveKernels {
  const char* name;
  const char* backward_name;
  const char* node_name;
  KernelRef forward;
  KernelRef backward;
};

// Registers the CPU functions and the derivatives of a curve and of its backward operator. The
// first `tensors` of the curve's `arity` arguments have gradients.
template <class Forward, class Backward>
void implement_curve(torch::Library& m, const CurveKernels& curve, Forward forward,
                     Backward backward, int tensors, int arity) {
  const FusedBackward fused(curve.backward_name, tensors);
  m.impl(curve.name, on_cpu(forward));
  m.impl(curve.name, differentiable(fused.derivatives(curve.node_name, arity)));
  m.impl(curve.backward_name, on_cpu(backward));
  m.impl(curve.backward_name, differentiable());
}

// A tensor argument, with the name by which an error message calls it.
struct Parameter {
  const char* name;
  const Tensor& tensor;
};

void check_real(std::string_view op, const char* name, const Tensor& tensor);

// Checks that every tensor is real and that each parameter broadcasts to self. Returns the result's
// dtype, which is that of self, or the default dtype if self holds integers.
ScalarType check_curve(std::string_view op, const Tensor& self, at::ArrayRef<Parameter> parameters);

// The task that runs a curve's kernel for a result of `dtype`. Integers of 32 bits or more, such as
// timestamps, are computed in float64, because float32 would round them before they are shifted.
inline Task curve_task(const KernelRef& kernel, const Tensor& self, ScalarType dtype,
                       const void* parameters = nullptr) {
  const bool is_wide_integer = !self.is_floating_point() && self.itemsize() >= 4;
  return {kernel, is_wide_integer ? at::kDouble : at::toOpMathType(dtype), /*grain=*/8192,
          parameters};
}

// These allocate a gradient, or return an undefined tensor if it is not wanted. The gradient of
// self has the layout of self, and that of a parameter is contiguous.
Tensor empty_self_gradient(std::string_view op, const Tensor& self, bool wanted);
Tensor empty_parameter_gradient(std::string_view op, const Tensor& parameter, bool wanted);

}  // namespace myops

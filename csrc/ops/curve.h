// What the CPU functions of the curves share. A curve maps each element of `self`, with parameters
// that broadcast to it.
#pragma once

#include "common.h"

namespace myops {

// A curve's two operators, `name` and `_name_backward`. Their kernels are named without the
// leading underscore.
struct CurveKernels {
  constexpr CurveKernels(const char* name, const char* backward_name)
      : name(name),
        backward_name(backward_name),
        forward(name + (*name == '_')),
        backward(backward_name + 1) {}

  const char *name, *backward_name;
  KernelRef forward, backward;
};

struct Parameter {
  const char* name;
  const Tensor& tensor;
};

void check_real(std::string_view op, const char* name, const Tensor& tensor);

// Checks the tensors, and returns the result's dtype.
ScalarType check_curve(std::string_view op, const Tensor& self, at::ArrayRef<Parameter> parameters);

// Integers that float32 would round are read in float64, so that a shift meets them whole.
inline Task curve_task(const KernelRef& kernel, const Tensor& self, ScalarType dtype,
                       const void* parameters = nullptr) {
  const bool is_wide_integer = !self.is_floating_point() && self.itemsize() >= 4;
  return {kernel, is_wide_integer ? at::kDouble : at::toOpMathType(dtype), /*grain=*/8192,
          parameters};
}

// An empty gradient of self or of a parameter, or nothing if it is not wanted.
Tensor empty_self_gradient(std::string_view op, const Tensor& self, bool wanted);
Tensor empty_parameter_gradient(std::string_view op, const Tensor& parameter, bool wanted);

}  // namespace myops

// What the CPU functions of the curves share. A curve maps each element of `self`, with parameters
// that broadcast to it.
#pragma once

#include "common.h"

namespace myops {

struct Parameter {
  const char* name;
  const Tensor& tensor;
};

void check_real(std::string_view op, const char* name, const Tensor& tensor);

// Checks the tensors, and returns the result's dtype.
ScalarType check_curve(std::string_view op, const Tensor& self, at::ArrayRef<Parameter> parameters);

inline Task curve_task(const KernelRef& kernel, ScalarType dtype,
                       const void* parameters = nullptr) {
  return {kernel, at::toOpMathType(dtype), /*grain=*/8192, parameters};
}

// An empty gradient of self or of a parameter, or nothing if it is not wanted.
Tensor empty_self_gradient(std::string_view op, const Tensor& self, bool wanted);
Tensor empty_parameter_gradient(std::string_view op, const Tensor& parameter, bool wanted);

}  // namespace myops

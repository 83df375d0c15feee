#include "curve.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/DefaultDtype.h>

#include "cpu/launch/memory.h"

namespace myops {
namespace curve_file {

template <class Allocate>
Tensor empty_gradient(std::string_view op, const Tensor& argument, bool wanted, Allocate allocate) {
  if (!wanted) {
    return {};
  }
  TORCH_CHECK(argument.defined() && is_float(argument.scalar_type()), op,
              ": only a floating argument has a gradient");
  Tensor gradient = allocate();
  advise_huge_pages(gradient);
  return gradient;
}

}  // namespace curve_file

void check_real(std::string_view op, const char* name, const Tensor& tensor) {
  check_rank(op, name, tensor.dim());
  TORCH_CHECK(is_real(tensor.scalar_type()), op, ": ", name, " must have a real dtype, got ",
              name_of(tensor.scalar_type()));
}

ScalarType check_curve(std::string_view op, const Tensor& self,
                       at::ArrayRef<Parameter> parameters) {
  check_real(op, "self", self);
  for (const auto& [name, tensor] : parameters) {
    check_real(op, name, tensor);
    check_broadcasts_to_self(op, name, tensor, self);
  }
  return is_float(self.scalar_type()) ? self.scalar_type() : c10::get_default_dtype_as_scalartype();
}

Tensor empty_self_gradient(std::string_view op, const Tensor& self, bool wanted) {
  using namespace curve_file;
  return empty_gradient(op, self, wanted, [&] { return at::empty_like(self); });
}

Tensor empty_parameter_gradient(std::string_view op, const Tensor& parameter, bool wanted) {
  using namespace curve_file;
  return empty_gradient(op, parameter, wanted, [&] {
    return at::detail::empty_cpu(parameter.sizes(), parameter.scalar_type());
  });
}

}  // namespace myops

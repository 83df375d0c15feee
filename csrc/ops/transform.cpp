#include "transform.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/DefaultDtype.h>

#include "../runtime/memory.h"

namespace myops {
namespace {

using Mask = std::array<bool, 3>;
using Gradients = std::tuple<Tensor, Tensor, Tensor>;
using Forward = Tensor(const Tensor&, const Tensor&, const OptionalTensor&, std::optional<double>);
using Backward = Gradients(const Tensor&, const Tensor&, const Tensor&, const OptionalTensor&,
                           std::optional<double>, Mask);

// Returns the result's dtype.
ScalarType check(std::string_view op, const Point& point) {
  check_real(op, "self", point.self);
  check_real(op, "lambda1", point.lambda1);
  check_broadcasts_to_self(op, "lambda1", point.lambda1, point.self);
  if (point.lambda2) {
    check_real(op, "lambda2", *point.lambda2);
    check_broadcasts_to_self(op, "lambda2", *point.lambda2, point.self);
  }
  TORCH_CHECK(point.eps.value_or(0) >= 0, op, ": eps must be None or at least 0, got ", *point.eps);
  const ScalarType dtype = point.self.scalar_type();
  return is_float(dtype) ? dtype : c10::get_default_dtype_as_scalartype();
}

Task task(const KernelRef& kernel, ScalarType dtype, const Point& point) {
  return {kernel, at::toOpMathType(dtype), /*grain=*/8192, point.eps.value_or(-INFINITY)};
}

Input shift(const Point& point) {
  static constexpr float kZero = 0;
  return point.lambda2 ? Input(*point.lambda2) : Input(&kZero, at::kFloat);
}

Tensor forward_cpu(std::string_view op, const KernelRef& kernel, const Point& point) {
  const ScalarType dtype = check(op, point);
  Plan plan({point.self, point.lambda1, shift(point)}, dtype);
  plan.run(task(kernel, dtype, point));
  return std::move(plan).result();
}

Gradients backward_cpu(std::string_view op, const KernelRef& kernel, const Tensor& grad,
                       const Point& point, Mask mask) {
  const ScalarType dtype = check(op, point);
  check_real(op, "grad", grad);
  check_broadcasts_to_self(op, "grad", grad, point.self);
  const Tensor arguments[] = {point.self, point.lambda1, point.lambda2.value_or(Tensor())};
  Tensor outputs[3];
  for (int i = 0; i < 3; ++i) {
    if (mask[i]) {
      TORCH_CHECK(arguments[i].defined() && is_float(arguments[i].scalar_type()), op,
                  ": only a floating argument has a gradient");
      outputs[i] =
          i == 0 ? at::empty_like(point.self)
                 : Tensor(at::detail::empty_cpu(arguments[i].sizes(), arguments[i].scalar_type()));
      advise_huge_pages(outputs[i]);
    }
  }
  Plan({point.self, point.lambda1, shift(point), grad}, outputs).run(task(kernel, dtype, point));
  return {outputs[0], outputs[1], outputs[2]};
}

}  // namespace

void check_real(std::string_view op, const char* name, const Tensor& tensor) {
  TORCH_CHECK(is_real(tensor.scalar_type()), op, ": ", name, " must have a real dtype, got ",
              name_of(tensor.scalar_type()));
}

void Transform::define(torch::Library& m) const {
  m.set_python_module("torch_ops._ops.transform");
  m.def(
      c10::str(name_,
               "(Tensor self, Tensor lambda1, Tensor? lambda2=None, *, float? eps=1e-6) -> Tensor")
          .c_str(),
      {at::Tag::pt2_compliant_tag});
  m.impl(name_, on_cpu([this](const Tensor& self, const Tensor& lambda1,
                              const OptionalTensor& lambda2, std::optional<double> eps) {
           return forward_cpu(name_, kernel_, {self, lambda1, lambda2, eps});
         }));
  m.impl(name_, differentiable(first_order()));

  m.def(
      (backward_name() + "(Tensor grad, Tensor self, Tensor lambda1, Tensor? lambda2, float? eps, "
                         "bool[3] output_mask) -> (Tensor, Tensor, Tensor)")
          .c_str(),
      {at::Tag::pt2_compliant_tag});
  m.impl(backward_name().c_str(),
         on_cpu([this, name = backward_name()](const Tensor& grad, const Tensor& self,
                                               const Tensor& lambda1, const OptionalTensor& lambda2,
                                               std::optional<double> eps, Mask mask) {
           return backward_cpu(name, backward_kernel_, grad, {self, lambda1, lambda2, eps}, mask);
         }));
  m.impl(backward_name().c_str(), differentiable(second_order()));
}

Tensor Transform::operator()(const Point& point) const {
  return find_op<Forward>(name_).call(point.self, point.lambda1, point.lambda2, point.eps);
}

Tensors Transform::backward(const Tensor& grad, const Point& point, Mask mask) const {
  const auto [self, lambda1, lambda2] =
      find_op<Backward>(backward_name())
          .call(grad, point.self, point.lambda1, point.lambda2, point.eps, mask);
  return {self, lambda1, lambda2};
}

}  // namespace myops

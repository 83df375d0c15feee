// What box_cox and inv_box_cox share: the schema, the checks, a fused backward operator, and the
// derivatives of both operators.
#pragma once

#include "common.h"

namespace myops {

using OptionalTensor = std::optional<Tensor>;

// Where a transform is evaluated.
struct Point {
  Tensor self, lambda1;
  OptionalTensor lambda2;
  std::optional<double> eps;
};

// Second derivatives, element by element.
struct Hessian {
  Tensor self_self, self_lambda, lambda_lambda;
};

class Transform {
 public:
  enum class Shift { AddedToInput, SubtractedFromResult };

  // The forward kernel is `name`. `hessian` gets a point whose tensors all have
  // self's shape and the compute dtype.
  constexpr Transform(const char* name, const char* backward_kernel, const char* node, Shift shift,
                      Hessian (*hessian)(const Point&))
      : name_(name),
        node_(node),
        shift_(shift),
        hessian_(hessian),
        kernel_(name),
        backward_kernel_(backward_kernel) {}

  void define(torch::Library& m) const;

  // These two go through the dispatcher, so they are differentiable.
  Tensor operator()(const Point& point) const;
  // The derivative by argument `index` at each element, times `vector`.
  Tensor partial(int index, const Point& point, const Tensor& vector) const;

 private:
  Tensors backward(const Tensor& grad, const Point& point, std::array<bool, 3> mask) const;
  Tensor directional(const Point& point, at::TensorList vectors) const;
  Tensors curvature(const Tensor& grad, const Point& point, at::TensorList vectors) const;
  Derivatives first_order() const;
  Derivatives second_order() const;

  std::string backward_name() const { return c10::str("_", name_, "_backward"); }

  const char *const name_, *const node_;
  const Shift shift_;
  Hessian (*const hessian_)(const Point&);
  const KernelRef kernel_, backward_kernel_;
};

void check_real(std::string_view op, const char* name, const Tensor& tensor);

// The second derivative of (e^z - 1) / z.
Tensor expm1_ratio_curvature(const Tensor& z);

}  // namespace myops

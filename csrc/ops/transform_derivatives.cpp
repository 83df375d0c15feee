// First derivatives all come from the fused backward operator. Its own derivatives are composed of
// torch's operators, from the transform's Hessian.
#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>
#include <c10/core/DefaultDtype.h>

#include "transform.h"

namespace myops {
namespace {

Point point_at(const Arguments& arguments, int first) {
  return {arguments[first].toTensor(), arguments[first + 1].toTensor(),
          arguments[first + 2].toOptional<Tensor>(), arguments[first + 3].toOptional<double>()};
}

// At self's shape and the compute dtype, so that nothing is summed or rounded on the way.
Tensor spread(const Tensor& tensor, const Tensor& self) {
  const ScalarType dtype =
      self.is_floating_point() ? self.scalar_type() : c10::get_default_dtype_as_scalartype();
  return tensor.to(self.device(), at::toOpMathType(dtype)).expand_as(self);
}

Point spread(const Point& point) {
  const auto& [self, lambda1, lambda2, eps] = point;
  return {spread(self, self), spread(lambda1, self),
          lambda2 ? OptionalTensor(spread(*lambda2, self)) : std::nullopt, eps};
}

}  // namespace

Tensor Transform::partial(int index, const Point& point, const Tensor& vector) const {
  return backward(spread(vector, point.self), spread(point),
                  {index == 0, index == 1, index == 2})[index];
}

// The Jacobian times one vector for each of self, lambda1 and lambda2.
Tensor Transform::directional(const Point& point, at::TensorList vectors) const {
  Tensor sum;
  for (int i = 0; i < 3; ++i) {
    if (vectors[i].defined()) {
      sum = plus(sum, partial(i, point, vectors[i]));
    }
  }
  return sum;
}

// grad times the Hessian times such vectors.
Tensors Transform::curvature(const Tensor& grad, const Point& point, at::TensorList vectors) const {
  const bool shifts_input = shift_ == Shift::AddedToInput && point.lambda2;
  const Tensor by_self = shifts_input ? plus(vectors[0], vectors[2]) : vectors[0];
  if (!by_self.defined() && !vectors[1].defined()) {
    return Tensors(3);
  }
  const auto weighted = [&](const Tensor& entry) {  // a masked NaN contributes 0 here too
    return grad * at::where((grad == 0) & ~entry.isfinite(), 0, entry);
  };
  const auto [self_self, self_lambda, lambda_lambda] = hessian_(spread(point));
  const Tensor mixed = weighted(self_lambda);
  const Tensor first = plus(times(weighted(self_self), by_self), times(mixed, vectors[1]));
  const Tensor second = plus(times(mixed, by_self), times(weighted(lambda_lambda), vectors[1]));
  return {first, second, shifts_input ? first : Tensor()};
}

Derivatives Transform::first_order() const {
  const std::vector<int> all = {0, 1, 2, 3};
  return {
      .name = c10::str(node_, "Backward"),
      .reads = {all, all, all},
      .backward =
          [this](const Tensors& grads, const Arguments& arguments, Needs needs) {
            return backward(grads[0], point_at(arguments, 0), {needs[0], needs[1], needs[2]});
          },
      .jvp =
          [this](const Tensors& tangents, const Arguments& arguments) {
            return Tensors{directional(point_at(arguments, 0), tangents)};
          },
  };
}

Derivatives Transform::second_order() const {
  const std::vector<int> all = {0, 1, 2, 3, 4};
  return {
      .name = c10::str(node_, "BackwardBackward"),
      .reads = {all, all, all, all},
      .backward =
          [this](const Tensors& grads, const Arguments& arguments, Needs needs) {
            const Point point = point_at(arguments, 1);
            Tensors result =
                (needs >> 1).any() ? curvature(arguments[0].toTensor(), point, grads) : Tensors(3);
            result.insert(result.begin(), needs[0] ? directional(point, grads) : Tensor());
            return result;
          },
      .jvp =
          [this](const Tensors& tangents, const Arguments& arguments) {
            const Point point = point_at(arguments, 1);
            const auto mask = arguments[5].to<std::array<bool, 3>>();
            const Tensors linear =
                tangents[0].defined() ? backward(tangents[0], point, mask) : Tensors(3);
            Tensors result =
                curvature(arguments[0].toTensor(), point, at::TensorList(tangents).slice(1));
            for (int i = 0; i < 3; ++i) {
              if (mask[i] && result[i].defined()) {
                result[i] = result[i].sum_to_size_symint(arguments[1 + i].toTensor().sym_sizes());
              }
              result[i] = mask[i] ? plus(result[i], linear[i]) : Tensor();
            }
            return result;
          },
  };
}

Tensor expm1_ratio_curvature(const Tensor& z) {
  // Each branch gets a harmless argument where it is not taken, or its derivative would be NaN.
  const Tensor small = z.abs() < 1;
  const Tensor near = at::where(small, z, 0), far = at::where(small, 1, z);
  // The sum of z^k / (k! (k + 3)).
  const int terms = z.scalar_type() == at::kDouble ? 18 : 11;
  Tensor series = near * 0;
  for (int k = terms - 1; k >= 0; --k) {
    series = series * near / (k + 1) + 1.0 / (k + 3);
  }
  return at::where(small, series, (far.exp() * ((far - 2) * far + 2) - 2) / far.pow(3));
}

}  // namespace myops

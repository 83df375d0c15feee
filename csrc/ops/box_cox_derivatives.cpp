// The derivatives of the fused backward operators, composed of differentiable operators.
#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>

#include "box_cox.h"

namespace myops {
namespace {

// The arguments of either operator, with the tensors at the compute dtype.
struct Point {
  Tensor self, lambda1;
  OptionalTensor lambda2;
  std::optional<double> eps;

  explicit Point(const Arguments& arguments) : eps(arguments[3].toOptional<double>()) {
    const Tensor& given = arguments[0].toTensor();
    self = at_compute_dtype(given, given);
    lambda1 = at_compute_dtype(arguments[1].toTensor(), given);
    if (arguments[2].isTensor()) {
      lambda2 = at_compute_dtype(arguments[2].toTensor(), given);
    }
  }
};

// Second derivatives, element by element.
struct Hessian {
  Tensor self_self, self_lambda, lambda_lambda;
};

// The second derivative of (e^z - 1) / z, for any z.
Tensor expm1_ratio_curvature(const Tensor& z) {
  // Each branch gets a harmless argument where it is not taken, or its derivative would be NaN.
  const Tensor small = z.abs() < 1;
  const Tensor near = at::where(small, z, 0), far = at::where(small, 1, z);
  // The sum of z^k / (k! (k + 3)), until 1 / k! is below the dtype's precision.
  const int terms = z.scalar_type() == at::kDouble ? 18 : 11;
  Tensor series = near * 0;
  for (int k = terms - 1; k >= 0; --k) {
    series = series * near / (k + 1) + 1.0 / (k + 3);
  }
  return at::where(small, series, (far.exp() * ((far - 2) * far + 2) - 2) / far.pow(3));
}

Hessian box_cox_hessian(const Point& point) {
  const auto& [x, lambda, shift, eps] = point;
  const Tensor u = box_cox(x, x.new_zeros({}), shift, eps);
  // t^(power - 1), and 0 under the clamp.
  const auto slope = [&](const Tensor& power) {
    return kBoxCoxBackward.partial(0, {point.self, power, point.lambda2, point.eps},
                                   point.self.new_ones({}));
  };
  return {
      .self_self = slope(lambda - 1) * (lambda - 1),
      .self_lambda = slope(lambda) * u,
      .lambda_lambda = u.pow(3) * expm1_ratio_curvature(lambda * u),
  };
}

// From differentiating box_cox(t, lambda) = y twice.
Hessian inv_box_cox_hessian(const Point& point) {
  const auto& [y, lambda, shift, eps] = point;
  const Arguments unshifted = {y, lambda, std::nullopt, eps};
  const Tensor one = y.new_ones({});
  const Tensor by_y = kInvBoxCoxBackward.partial(0, unshifted, one);
  const Tensor by_lambda = kInvBoxCoxBackward.partial(1, unshifted, one);
  // Where the result is flat both are 0, and so is every entry once t is something finite.
  const Tensor flat = by_y == 0;
  const Tensor t = at::where(flat, 1, inv_box_cox(y, lambda, std::nullopt, eps));
  // Near 1, t has lost the digits of its logarithm, and t - 1 has them.
  const Tensor near_one = (t - 1).abs() < 0.5;
  const Tensor t_less_one = at::where(near_one & ~flat, inv_box_cox(y, lambda, one, eps), 0);
  const Tensor v = at::where(near_one, t_less_one.log1p(), t.log());
  // Near the end of the range 1 + lambda y cancels, and t / by_y is the same.
  const Tensor sum = at::where(flat, 1, lambda * y + 1);
  const Tensor cancels = (sum < 0.5) & (t > 0) & by_y.isfinite();
  const Tensor base = at::where(cancels, t / at::where(cancels, by_y, 1), sum);
  return {
      .self_self = (1 - lambda) * by_y / base,
      .self_lambda = (by_lambda - by_y * at::where(flat, 0, y)) / base,
      .lambda_lambda = ((1 - lambda) * by_lambda / t - 2 * v) * by_lambda -
                       by_y * v.pow(3) * expm1_ratio_curvature(lambda * v),
  };
}

// A backward operator's arguments are the gradient, the four of the operator, and the mask.
struct SecondOrder {
  FusedBackward fused;
  Hessian (*hessian)(const Point&);
  bool shifts_input;  // otherwise lambda2 is subtracted from the result, and has no curvature

  static Arguments operands(const Arguments& arguments) {
    return {arguments.begin() + 1, arguments.end() - 1};
  }

  // The gradient times the Hessian times one vector for each of self, lambda1 and lambda2.
  Tensors curvature(const Arguments& arguments, at::TensorList vectors) const {
    const Tensor& grad = arguments[0].toTensor();
    const Point point(operands(arguments));
    const bool shifted = shifts_input && point.lambda2;
    const Tensor by_self = shifted ? plus(vectors[0], vectors[2]) : vectors[0];
    if (!by_self.defined() && !vectors[1].defined()) {
      return Tensors(3);
    }
    const auto weighted = [&](const Tensor& entry) {  // a masked NaN contributes 0 here too
      return grad * at::where((grad == 0) & ~entry.isfinite(), 0, entry);
    };
    const auto [self_self, self_lambda, lambda_lambda] = hessian(point);
    const Tensor mixed = weighted(self_lambda);
    const Tensor first = plus(times(weighted(self_self), by_self), times(mixed, vectors[1]));
    const Tensor second = plus(times(mixed, by_self), times(weighted(lambda_lambda), vectors[1]));
    return {first, second, shifted ? first : Tensor()};
  }

  Tensors backward(const Tensors& grads, const Arguments& arguments, Needs needs) const {
    Tensors result = (needs >> 1).any() ? curvature(arguments, grads) : Tensors(3);
    result.insert(result.begin(),
                  needs[0] ? fused.directional(operands(arguments), grads) : Tensor());
    return result;
  }

  Tensors jvp(const Tensors& tangents, const Arguments& arguments) const {
    const auto mask = arguments.back().to<std::array<bool, 3>>();
    const Needs wanted = Needs().set(0, mask[0]).set(1, mask[1]).set(2, mask[2]);
    const Tensors linear =
        tangents[0].defined() ? fused(tangents[0], operands(arguments), wanted) : Tensors(3);
    Tensors result = curvature(arguments, at::TensorList(tangents).slice(1));
    for (int i = 0; i < 3; ++i) {
      if (mask[i] && result[i].defined()) {
        result[i] = result[i].sum_to_size_symint(arguments[1 + i].toTensor().sym_sizes());
      }
      result[i] = mask[i] ? plus(result[i], linear[i]) : Tensor();
    }
    return result;
  }

  Derivatives derivatives(const char* node) const {
    const std::vector<int> all = {0, 1, 2, 3, 4};
    return {node,
            {all, all, all, all},
            std::bind_front(&SecondOrder::backward, *this),
            std::bind_front(&SecondOrder::jvp, *this)};
  }
};

}  // namespace

Derivatives box_cox_second_order() {
  return SecondOrder{kBoxCoxBackward, box_cox_hessian, /*shifts_input=*/true}.derivatives(
      "BoxCoxBackwardBackward");
}

Derivatives inv_box_cox_second_order() {
  return SecondOrder{kInvBoxCoxBackward, inv_box_cox_hessian, /*shifts_input=*/false}.derivatives(
      "InvBoxCoxBackwardBackward");
}

}  // namespace myops

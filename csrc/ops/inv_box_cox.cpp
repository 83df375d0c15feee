#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>

#include "transform.h"

namespace myops {
namespace {

Hessian hessian(const Point& point);

constinit const Transform kInverse("inv_box_cox", "inv_box_cox_backward", "InvBoxCox",
                                   Transform::Shift::SubtractedFromResult, hessian);

// From differentiating box_cox(t, lambda) = y twice.
Hessian hessian(const Point& point) {
  const auto& [y, lambda, shift, eps] = point;
  const Point unshifted = {y, lambda, std::nullopt, eps};
  const Tensor one = y.new_ones({});
  const Tensor by_y = kInverse.partial(0, unshifted, one),
               by_lambda = kInverse.partial(1, unshifted, one);
  // Where the result is flat both are 0, and so is every entry once t is something finite.
  const Tensor flat = by_y == 0;
  const Tensor t = at::where(flat, 1, kInverse(unshifted)), v = t.log();
  const Tensor base = at::where(flat, 1, lambda * y + 1);
  return {
      .self_self = (1 - lambda) * by_y / base,
      .self_lambda = (by_lambda - by_y * at::where(flat, 0, y)) / base,
      .lambda_lambda = ((1 - lambda) * by_lambda / t - 2 * v) * by_lambda -
                       by_y * v.pow(3) * expm1_ratio_curvature(lambda * v),
  };
}

}  // namespace

void define_inv_box_cox(torch::Library& m) {
  kInverse.define(m);
}

}  // namespace myops

// box_cox, and batch_box_cox, which is Caffe2's signature for it.
#include <ATen/TensorOperators.h>

#include "transform.h"

namespace myops {
namespace {

Hessian hessian(const Point& point);

constinit const Transform kBoxCox("box_cox", "box_cox_backward", "BoxCox",
                                  Transform::Shift::AddedToInput, hessian);

Hessian hessian(const Point& point) {
  const auto& [x, lambda, shift, eps] = point;
  const Tensor one = x.new_ones({});
  const Tensor u = kBoxCox({x, x.new_zeros({}), shift, eps});
  // partial(0) is t^(lambda - 1), and 0 under the clamp.
  return {
      .self_self = kBoxCox.partial(0, {x, lambda - 1, shift, eps}, one) * (lambda - 1),
      .self_lambda = kBoxCox.partial(0, point, one) * u,
      .lambda_lambda = u.pow(3) * expm1_ratio_curvature(lambda * u),
  };
}

Tensor batch_box_cox(const Tensor& data, const Tensor& lambda1, const Tensor& lambda2) {
  check_real("batch_box_cox", "data", data);
  TORCH_CHECK(data.dim() > 0, "batch_box_cox: data must have a batch dimension, got shape []");
  const auto row = data.sym_sizes().slice(1);
  const auto as_row = [&](const char* name, const Tensor& lambda) {
    check_real("batch_box_cox", name, lambda);
    TORCH_SYM_CHECK(lambda.sym_numel().sym_eq(c10::multiply_integers(row)), "batch_box_cox: ", name,
                    " of shape ", lambda.sym_sizes(),
                    " must have one element for each element of a row of data, of shape ", row);
    return lambda.reshape_symint(row);
  };
  return kBoxCox({data, as_row("lambda1", lambda1), as_row("lambda2", lambda2), 1e-6});
}

}  // namespace

void define_box_cox(torch::Library& m) {
  kBoxCox.define(m);

  // As a composite it inherits box_cox's kernel, fake, derivatives and vmap rule.
  m.def("batch_box_cox(Tensor data, Tensor lambda1, Tensor lambda2) -> Tensor",
        {at::Tag::pt2_compliant_tag});
  m.impl("batch_box_cox", c10::DispatchKey::CompositeImplicitAutograd, TORCH_FN(batch_box_cox));
  m.impl("batch_box_cox", c10::DispatchKey::FuncTorchBatchedDecomposition, TORCH_FN(batch_box_cox));
}

}  // namespace myops

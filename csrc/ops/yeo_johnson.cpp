// The operators yeo_johnson and inv_yeo_johnson.
#include "autograd/fused_backward.h"
#include "ops/support/curve.h"
#include "ops/support/numbers.h"

namespace myops {
namespace yeo_johnson_file {

constinit const CurveKernels kForward = {
    .name = "yeo_johnson",
    .backward_name = "_yeo_johnson_backward",
    .forward = KernelRef("yeo_johnson"),
    .backward = KernelRef("yeo_johnson_backward"),
};
constinit const CurveKernels kInverse = {
    .name = "inv_yeo_johnson",
    .backward_name = "_inv_yeo_johnson_backward",
    .forward = KernelRef("inv_yeo_johnson"),
    .backward = KernelRef("inv_yeo_johnson_backward"),
};

template <const CurveKernels& K>
Tensor forward_cpu(const Tensor& self, const Tensor& lambda1) {
  const ScalarType dtype = check_curve(K.name, self, {{"lambda1", lambda1}});
  Plan plan({self, lambda1}, dtype);
  plan.run(curve_task(K.forward, self, dtype));
  return std::move(plan).result();
}

template <const CurveKernels& K>
std::tuple<Tensor, Tensor> backward_cpu(const Tensor& grad, const Tensor& self,
                                        const Tensor& lambda1, std::array<bool, 2> mask) {
  const char* op = K.backward_name;
  const ScalarType dtype = check_curve(op, self, {{"lambda1", lambda1}, {"grad", grad}});
  const Tensor gradients[] = {empty_self_gradient(op, self, mask[0]),
                              empty_parameter_gradient(op, lambda1, mask[1])};
  Plan({self, lambda1, grad}, gradients).run(curve_task(K.backward, self, dtype));
  return {gradients[0], gradients[1]};
}

template <const CurveKernels& K>
Tensor with_number(const Tensor& self, const at::Scalar& lambda1) {
  static const auto op = find_op<decltype(forward_cpu<K>)>(K.name);
  return op.call(self, as_parameter(lambda1));
}

template <const CurveKernels& K>
void define_direction(torch::Library& m, const char* node) {
  const FusedBackward fused(K.backward_name, /*count=*/2);
  define(m, K.name, "(Tensor self, Tensor lambda1) -> Tensor");
  m.impl(K.name, on_cpu(TORCH_FN(forward_cpu<K>)));
  m.impl(K.name, differentiable(fused.derivatives(node, /*arity=*/2)));
  define_composite(m, c10::str(K.name, ".Scalar"), "(Tensor self, Scalar lambda1) -> Tensor",
                   with_number<K>);

  define(m, K.backward_name,
         "(Tensor grad, Tensor self, Tensor lambda1, bool[2] output_mask) -> (Tensor, Tensor)");
  m.impl(K.backward_name, on_cpu(TORCH_FN(backward_cpu<K>)));
  m.impl(K.backward_name, differentiable());
}

}  // namespace yeo_johnson_file

void define_yeo_johnson(torch::Library& m) {
  using namespace yeo_johnson_file;
  define_direction<kForward>(m, "YeoJohnsonBackward");
  define_direction<kInverse>(m, "InvYeoJohnsonBackward");
}

}  // namespace myops

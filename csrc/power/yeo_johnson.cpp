// The operators yeo_johnson and inv_yeo_johnson.
#include "ops/support/curve.h"
#include "ops/support/numbers.h"

namespace myops {
namespace yeo_johnson_file {

constinit const CurveKernels kForward = {
    .name = "yeo_johnson",
    .backward_name = "_yeo_johnson_backward",
    .node_name = "YeoJohnsonBackward",
    .forward = KernelRef("yeo_johnson"),
    .backward = KernelRef("yeo_johnson_backward"),
};
constinit const CurveKernels kInverse = {
    .name = "inv_yeo_johnson",
    .backward_name = "_inv_yeo_johnson_backward",
    .node_name = "InvYeoJohnsonBackward",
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

}  // namespace yeo_johnson_file

void define_yeo_johnson(torch::Library& m) {
  using namespace yeo_johnson_file;
  define(m, "yeo_johnson(Tensor self, Tensor lambda1) -> Tensor");
  define_composite(m, "yeo_johnson.Scalar(Tensor self, Scalar lambda1) -> Tensor",
                   with_number<kForward>);
  define(m,
         "_yeo_johnson_backward(Tensor grad, Tensor self, Tensor lambda1, bool[2] output_mask) -> "
         "(Tensor, Tensor)");
  implement_curve(m, kForward, TORCH_FN(forward_cpu<kForward>), TORCH_FN(backward_cpu<kForward>),
                  /*tensors=*/2, /*arity=*/2);

  define(m, "inv_yeo_johnson(Tensor self, Tensor lambda1) -> Tensor");
  define_composite(m, "inv_yeo_johnson.Scalar(Tensor self, Scalar lambda1) -> Tensor",
                   with_number<kInverse>);
  define(m,
         "_inv_yeo_johnson_backward(Tensor grad, Tensor self, Tensor lambda1, bool[2] output_mask) "
         "-> (Tensor, Tensor)");
  implement_curve(m, kInverse, TORCH_FN(forward_cpu<kInverse>), TORCH_FN(backward_cpu<kInverse>),
                  /*tensors=*/2, /*arity=*/2);
}

}  // namespace myops

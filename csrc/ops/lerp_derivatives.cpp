// lerp's derivatives, and the operator that computes its real gradients in one pass.
#include "autograd/fused_backward.h"
#include "cpu/launch/memory.h"
#include "lerp.h"
#include "ops/kernels/parameters.h"
#include "ops/support/numbers.h"

namespace myops {
namespace lerp_derivatives_file {

const KernelRef kBackwardKernel("lerp_backward");
constexpr FusedBackward kFused("_lerp_backward", 3);

enum { kSelf, kEnd, kWeight };

// Derivatives are computed in float32 or wider. In 16 bits, 1 - weight would lose a small weight.
Tensor widened(const Tensor& tensor) {
  return tensor.to(c10::promoteTypes(tensor.scalar_type(), at::kFloat));
}

Tensor tensor_of(const c10::IValue& argument) {
  return argument.isTensor() ? argument.toTensor() : as_parameter(argument.toScalar());
}

// The derivative by argument i.
Tensor partial(int i, const Arguments& arguments) {
  const auto argument = [&](int k) { return widened(tensor_of(arguments[k])); };
  switch (i) {
    case kSelf:
      return argument(kWeight).neg().add(1);
    case kEnd:
      return argument(kWeight);
    default:
      return argument(kEnd).sub(argument(kSelf));
  }
}

Tensors backward(const Tensors& grads, const Arguments& arguments, Needs needs) {
  const Tensor& grad = grads[0];
  if (grad.is_complex()) {  // The fused operator takes only real values.
    Tensors result(3);
    for (const int i : {kSelf, kEnd, kWeight}) {
      result[i] = needs[i] ? grad.mul(partial(i, arguments).conj()) : Tensor();
    }
    return result;
  }
  // Its schema asks for every argument, but it does not read one that autograd has not saved. Any
  // tensor can fill that place, and grad is at hand.
  Arguments tensors;
  for (const c10::IValue& argument : arguments) {
    tensors.emplace_back(argument.isNone() ? grad : tensor_of(argument));
  }
  return kFused(grad, tensors, needs);
}

Tensors jvp(const Tensors& tangents, const Arguments& arguments) {
  Tensor sum;
  for (const int i : {kSelf, kEnd, kWeight}) {
    if (tangents[i].defined()) {
      sum = plus(sum, widened(tangents[i]).mul(partial(i, arguments)));
    }
  }
  return {sum};
}

// What a 0-dim float64 weight loses when the kernel reads it as a float32. That matters only for
// 1 - weight near a weight of 1, so a large or infinite weight is given no correction.
double float32_error_of(const Tensor& weight) {
  if (weight.dim() > 0 || weight.dtype() != at::kDouble) {
    return 0;
  }
  check_storage(weight);
  const double exact = *weight.const_data_ptr<double>();
  return std::abs(exact) < 2 ? exact - float(exact) : 0;
}

// The ends are read only for the weight's gradient, and the weight only for the ends' gradients.
std::tuple<Tensor, Tensor, Tensor> lerp_backward_cpu(const Tensor& grad, const Tensor& self,
                                                     const Tensor& end, const Tensor& weight,
                                                     std::array<bool, 3> mask) {
  const Tensor* arguments[] = {&self, &end, &weight};
  Tensor gradients[3];
  for (const int i : {kSelf, kEnd, kWeight}) {
    const Tensor& argument = *arguments[i];
    TORCH_CHECK(is_float(grad.scalar_type()) &&
                    (mask[i] ? is_float : is_real)(argument.scalar_type()) &&
                    at::is_expandable_to(argument.sizes(), grad.sizes()),
                "_lerp_backward: each argument must be real and broadcast to grad");
    if (mask[i]) {
      gradients[i] = allocate_gradient(argument, grad);
    }
  }
  const ScalarType compute = at::toOpMathType(grad.scalar_type());
  const bool reads_weight = mask[kSelf] || mask[kEnd];
  const LerpBackwardParameters parameters = {
      .weight_error = reads_weight && compute == at::kFloat ? float32_error_of(weight) : 0};
  const auto input = [](const Tensor& tensor, bool is_read) {
    return is_read ? Input(tensor) : Input(nullptr, at::kByte);
  };
  Plan({grad, input(self, mask[kWeight]), input(end, mask[kWeight]), input(weight, reads_weight)},
       gradients)
      .run({.kernel = kBackwardKernel, .compute = compute, .parameters = &parameters});
  return {gradients[0], gradients[1], gradients[2]};
}

}  // namespace lerp_derivatives_file

Derivatives lerp_derivatives() {
  using namespace lerp_derivatives_file;
  return {"MyopsLerpBackward",
          {{kWeight}, {kWeight}, {kSelf, kEnd}},
          backward,
          jvp,
          /*takes_stand_ins=*/true};
}

void define_lerp_derivatives(torch::Library& m) {
  using namespace lerp_derivatives_file;
  define(
      m,
      "_lerp_backward(Tensor grad, Tensor self, Tensor end, Tensor weight, bool[3] output_mask) -> "
      "(Tensor, Tensor, Tensor)");
  m.impl("_lerp_backward", on_cpu(TORCH_FN(lerp_backward_cpu)));
  m.impl("_lerp_backward", differentiable());
}

}  // namespace myops

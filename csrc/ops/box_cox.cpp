// The operators box_cox and inv_box_cox, and batch_box_cox, which is box_cox with Caffe2's
// signature.
#include "ops/kernels/parameters.h"
#include "ops/support/curve.h"
#include "ops/support/numbers.h"

namespace myops {
namespace box_cox_file {

using OptionalTensor = std::optional<Tensor>;

constinit const CurveKernels kForward = {
    .name = "box_cox",
    .backward_name = "_box_cox_backward",
    .node_name = "BoxCoxBackward",
    .forward = KernelRef("box_cox"),
    .backward = KernelRef("box_cox_backward"),
};
constinit const CurveKernels kInverse = {
    .name = "inv_box_cox",
    .backward_name = "_inv_box_cox_backward",
    .node_name = "InvBoxCoxBackward",
    .forward = KernelRef("inv_box_cox"),
    .backward = KernelRef("inv_box_cox_backward"),
};

// Checks the arguments of either direction, and returns the result's dtype.
ScalarType check(std::string_view op, const Tensor& self, const Tensor& lambda1,
                 const OptionalTensor& lambda2, std::optional<double> eps) {
  const ScalarType dtype =
      lambda2 ? check_curve(op, self, {{"lambda1", lambda1}, {"lambda2", *lambda2}})
              : check_curve(op, self, {{"lambda1", lambda1}});
  TORCH_CHECK(eps.value_or(0) >= 0, op, ": eps must be None or at least 0, got ", *eps);
  return dtype;
}

Input shift(const OptionalTensor& lambda2) {
  static constexpr float kZero = 0;
  return lambda2 ? Input(*lambda2) : Input(&kZero, at::kFloat);
}

template <const CurveKernels& K>
Tensor forward_cpu(const Tensor& self, const Tensor& lambda1, const OptionalTensor& lambda2,
                   std::optional<double> eps) {
  const ScalarType dtype = check(K.name, self, lambda1, lambda2, eps);
  const BoxCoxParameters parameters = {eps.value_or(-INFINITY)};
  Plan plan({self, lambda1, shift(lambda2)}, dtype);
  plan.run(curve_task(K.forward, self, dtype, &parameters));
  return std::move(plan).result();
}

template <const CurveKernels& K>
std::tuple<Tensor, Tensor, Tensor> backward_cpu(const Tensor& grad, const Tensor& self,
                                                const Tensor& lambda1,
                                                const OptionalTensor& lambda2,
                                                std::optional<double> eps,
                                                std::array<bool, 3> mask) {
  const char* op = K.backward_name;
  const ScalarType dtype = check(op, self, lambda1, lambda2, eps);
  check_curve(op, self, {{"grad", grad}});
  const Tensor gradients[] = {empty_self_gradient(op, self, mask[0]),
                              empty_parameter_gradient(op, lambda1, mask[1]),
                              empty_parameter_gradient(op, lambda2.value_or(Tensor()), mask[2])};
  const BoxCoxParameters parameters = {eps.value_or(-INFINITY)};
  Plan({self, lambda1, shift(lambda2), grad}, gradients)
      .run(curve_task(K.backward, self, dtype, &parameters));
  return {gradients[0], gradients[1], gradients[2]};
}

// Calls the tensor form through the dispatcher. Either lambda may be a number.
template <const CurveKernels& K, class Exponent, class Shift>
Tensor call(const Tensor& self, const Exponent& lambda1, const Shift& lambda2,
            std::optional<double> eps) {
  static const auto op = find_op<decltype(forward_cpu<K>)>(K.name);
  return op.call(self, as_parameter(lambda1), as_parameter(lambda2), eps);
}

// Gives a lambda of batch_box_cox the shape of one row of `data`.
Tensor as_row(const char* name, const Tensor& lambda, const Tensor& data) {
  check_real("batch_box_cox", name, lambda);
  if (lambda.dim() == 0) {
    return lambda;
  }
  const auto row = data.sym_sizes().slice(1);
  TORCH_SYM_CHECK(lambda.sym_numel().sym_eq(c10::multiply_integers(row)), "batch_box_cox: ", name,
                  " of shape ", brief(lambda.sym_sizes()),
                  " must have one element for each element of a row of data, of shape ",
                  brief(row));
  return lambda.reshape_symint(row);
}

// A number is passed on as it is. The ONNX exporter would round it to float32 if it were wrapped.
at::Scalar as_row(const char*, const at::Scalar& lambda, const Tensor&) {
  return lambda;
}

// Each overload of batch_box_cox calls the overload of box_cox that has the same name.
template <class Exponent, class Shift>
void define_batch(torch::Library& m, const char* schema) {
  using PassedShift = std::conditional_t<std::is_same_v<Shift, Tensor>, OptionalTensor, Shift>;
  using BoxCox = Tensor(const Tensor&, const Exponent&, const PassedShift&, std::optional<double>);
  const auto box_cox = find_op<BoxCox>("box_cox", torch::jit::parseSchema(schema).overload_name());
  const auto batch = [box_cox](const Tensor& data, const Exponent& lambda1, const Shift& lambda2) {
    check_real("batch_box_cox", "data", data);
    TORCH_CHECK(data.dim() > 0, "batch_box_cox: data must have a batch dimension, got shape []");
    const Exponent exponent = as_row("lambda1", lambda1, data);
    return box_cox.call(data, exponent, as_row("lambda2", lambda2, data), 1e-6);
  };
  define_composite(m, schema, batch);
}

}  // namespace box_cox_file

void define_box_cox(torch::Library& m) {
  using namespace box_cox_file;
  using at::Scalar;
  define(
      m,
      "box_cox(Tensor self, Tensor lambda1, Tensor? lambda2=None, *, float? eps=1e-6) -> Tensor");
  define_composite(m,
                   "box_cox.Tensor_Scalar(Tensor self, Tensor lambda1, Scalar lambda2, *, float? "
                   "eps=1e-6) -> Tensor",
                   call<kForward, Tensor, Scalar>);
  define_composite(m,
                   "box_cox.Scalar(Tensor self, Scalar lambda1, Tensor? lambda2=None, *, float? "
                   "eps=1e-6) -> Tensor",
                   call<kForward, Scalar, OptionalTensor>);
  define_composite(m,
                   "box_cox.Scalar_Scalar(Tensor self, Scalar lambda1, Scalar lambda2, *, float? "
                   "eps=1e-6) -> Tensor",
                   call<kForward, Scalar, Scalar>);
  define(m,
         "_box_cox_backward(Tensor grad, Tensor self, Tensor lambda1, Tensor? lambda2, float? eps, "
         "bool[3] output_mask) -> (Tensor, Tensor, Tensor)");
  implement_curve(m, kForward, TORCH_FN(forward_cpu<kForward>), TORCH_FN(backward_cpu<kForward>),
                  /*tensors=*/3, /*arity=*/4);

  define(m,
         "inv_box_cox(Tensor self, Tensor lambda1, Tensor? lambda2=None, *, float? eps=1e-6) -> "
         "Tensor");
  define_composite(m,
                   "inv_box_cox.Tensor_Scalar(Tensor self, Tensor lambda1, Scalar lambda2, *, "
                   "float? eps=1e-6) -> Tensor",
                   call<kInverse, Tensor, Scalar>);
  define_composite(m,
                   "inv_box_cox.Scalar(Tensor self, Scalar lambda1, Tensor? lambda2=None, *, "
                   "float? eps=1e-6) -> Tensor",
                   call<kInverse, Scalar, OptionalTensor>);
  define_composite(m,
                   "inv_box_cox.Scalar_Scalar(Tensor self, Scalar lambda1, Scalar lambda2, *, "
                   "float? eps=1e-6) -> Tensor",
                   call<kInverse, Scalar, Scalar>);
  define(m,
         "_inv_box_cox_backward(Tensor grad, Tensor self, Tensor lambda1, Tensor? lambda2, float? "
         "eps, bool[3] output_mask) -> (Tensor, Tensor, Tensor)");
  implement_curve(m, kInverse, TORCH_FN(forward_cpu<kInverse>), TORCH_FN(backward_cpu<kInverse>),
                  /*tensors=*/3, /*arity=*/4);

  define_batch<Tensor, Tensor>(
      m, "batch_box_cox(Tensor data, Tensor lambda1, Tensor lambda2) -> Tensor");
  define_batch<Tensor, Scalar>(
      m, "batch_box_cox.Tensor_Scalar(Tensor data, Tensor lambda1, Scalar lambda2) -> Tensor");
  define_batch<Scalar, Tensor>(
      m, "batch_box_cox.Scalar(Tensor data, Scalar lambda1, Tensor lambda2) -> Tensor");
  define_batch<Scalar, Scalar>(
      m, "batch_box_cox.Scalar_Scalar(Tensor data, Scalar lambda1, Scalar lambda2) -> Tensor");
}

}  // namespace myops

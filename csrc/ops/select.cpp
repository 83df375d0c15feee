// The operator select, which takes each element from one of two tensors.
#include <ATen/native/TypeProperties.h>

#include "cpu/launch/memory.h"
#include "ops/support/numbers.h"

namespace myops {
namespace select_file {

const KernelRef kKernel("select");

Tensor select(const Tensor& condition, const Tensor& x, const Tensor& y) {
  static const auto op = find_op<decltype(select)>("select");
  return op.call(condition, x, y);
}

void check(const Tensor& condition, const Tensor& x, const Tensor& y) {
  check_rank("select", "condition", condition.dim());
  check_rank("select", "x", x.dim());
  check_rank("select", "y", y.dim());
  TORCH_CHECK(condition.scalar_type() == at::kBool, "select: condition must be bool, got ",
              name_of(condition.scalar_type()), "; pass condition != 0");
  const auto both = broadcast(x.sizes(), y.sizes());
  TORCH_CHECK(both, "select: x of shape ", brief(x.sizes()), " and y of shape ", brief(y.sizes()),
              " do not broadcast");
  const at::IntArrayRef shape = *both, sizes = condition.sizes();
  const int64_t missing = std::ssize(shape) - condition.dim();
  if (missing <= 0) {
    TORCH_CHECK(broadcast(sizes, shape), "select: condition of shape ", brief(sizes),
                " and the branches of shape ", brief(shape), " do not broadcast");
  } else if (!at::is_expandable_to(sizes, shape.slice(0, sizes.size()))) {
    const bool fits_trailing = at::is_expandable_to(sizes, shape);
    TORCH_CHECK(false, "select: condition of shape ", brief(sizes),
                " does not match the leading dimensions of the result's shape ", brief(shape),
                fits_trailing ? "; it fits the trailing dimensions, so use where" : "");
  }
}

// The dtype that torch.where gives. Each branch is a tensor or a number.
template <class X, class Y>
ScalarType result_dtype(const X& x, const Y& y) {
  using at::native::update_result_type_state;
  return at::native::result_type(update_result_type_state(y, update_result_type_state(x, {})));
}

Tensor promoted(const Tensor& branch, ScalarType dtype) {
  check_storage(branch);
  return branch.to(dtype);
}

Tensor select_cpu(const Tensor& condition, const Tensor& x, const Tensor& y) {
  check(condition, x, y);
  if (x.dtype() != y.dtype()) {
    const ScalarType dtype = result_dtype(x, y);
    return select_cpu(condition, promoted(x, dtype), promoted(y, dtype));
  }
  // Broadcasting lines up the trailing dimensions, so dimensions of size 1 are appended to a short
  // condition to line it up with the leading ones.
  check_storage(condition);
  Tensor aligned = condition;
  while (aligned.dim() > 0 && aligned.dim() < std::max(x.dim(), y.dim())) {
    aligned = aligned.unsqueeze(-1);
  }
  Plan plan({aligned, x, y}, x.scalar_type());
  plan.run({kKernel, x.scalar_type()});
  return std::move(plan).result();
}

// A number as a branch, on the device of `like`.
Tensor as_branch(const at::Scalar& number, ScalarType dtype, const Tensor& like) {
  // Other devices refuse a number that overflows float16, so it is rounded here first.
  constexpr double kGreatestHalf = 65504;
  if (dtype == at::kHalf && !number.isSymbolic() && std::abs(number.toDouble()) > kGreatestHalf) {
    return wrap_number(at::Half(number.toDouble()), dtype, like.device());
  }
  // Torch cannot fill a tensor of every 32-bit complex dtype directly.
  if (c10::isComplexType(dtype) && c10::elementSize(dtype) == 4) {
    return wrap_number(number, at::kComplexFloat, like.device()).to(dtype);
  }
  return wrap_number(number, dtype, like.device());
}

Tensor select_number_y(const Tensor& condition, const Tensor& x, const at::Scalar& y) {
  return select(condition, x, as_branch(y, result_dtype(x, y), x));
}

Tensor select_number_x(const Tensor& condition, const at::Scalar& x, const Tensor& y) {
  return select(condition, as_branch(x, result_dtype(x, y), y), y);
}

Tensor select_numbers(const Tensor& condition, const at::Scalar& x, const at::Scalar& y) {
  const ScalarType dtype = result_dtype(x, y);
  return select(condition, as_branch(x, dtype, condition), as_branch(y, dtype, condition));
}

// The positions of the arguments in the schema.
enum { kCondition, kX, kY };

Tensors select_backward(const Tensors& grads, const Arguments& arguments, Needs needs) {
  const Tensor &condition = arguments[kCondition].toTensor(), &grad = grads[0];
  const Tensor zero = grad.new_zeros({});
  return {{},
          needs[kX] ? select(condition, grad, zero) : Tensor(),
          needs[kY] ? select(condition, zero, grad) : Tensor()};
}

Tensors select_jvp(const Tensors& tangents, const Arguments& arguments) {
  const auto branch = [&](int i) {
    const Tensor& primal = arguments[i].toTensor();
    return tangents[i].defined() ? tangents[i].to(primal.scalar_type())
                                 : primal.new_zeros({}).expand_as(primal);
  };
  return {select(arguments[kCondition].toTensor(), branch(kX), branch(kY))};
}

}  // namespace select_file

void define_select(torch::Library& m) {
  using namespace select_file;
  define(m, "select(Tensor condition, Tensor x, Tensor y) -> Tensor");
  m.impl("select", on_cpu(TORCH_FN(select_cpu)));
  const Derivatives derivatives = {
      .name = "MyopsSelectBackward",
      .reads = {{}, {kCondition}, {kCondition}},
      .backward = select_backward,
      .jvp = select_jvp,
  };
  m.impl("select", differentiable(derivatives));

  define_composite(m, "select.ScalarOther(Tensor condition, Tensor x, Scalar y) -> Tensor",
                   select_number_y);
  define_composite(m, "select.ScalarSelf(Tensor condition, Scalar x, Tensor y) -> Tensor",
                   select_number_x);
  define_composite(m, "select.Scalar(Tensor condition, Scalar x, Scalar y) -> Tensor",
                   select_numbers);
}

}  // namespace myops

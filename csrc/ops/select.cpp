#include "common.h"

namespace myops {
namespace {

const KernelRef kKernel("select");

Tensor select(const Tensor& condition, const Tensor& x, const Tensor& y) {
  static const auto op = find_op<decltype(select)>("select");
  return op.call(condition, x, y);
}

void check(const Tensor& condition, const Tensor& x, const Tensor& y) {
  TORCH_CHECK(condition.scalar_type() == at::kBool, "select: condition must be bool, got ",
              name_of(condition.scalar_type()));
  TORCH_CHECK(x.scalar_type() == y.scalar_type(), "select: x and y must share a dtype, got ",
              name_of(x.scalar_type()), " and ", name_of(y.scalar_type()));
  const auto both = broadcast(x.sizes(), y.sizes());
  TORCH_CHECK(both, "select: x of shape ", x.sizes(), " and y of shape ", y.sizes(),
              " do not broadcast");
  const at::IntArrayRef shape = *both, sizes = condition.sizes();
  const int64_t missing = std::ssize(shape) - condition.dim();
  if (missing < 0 || !at::is_expandable_to(sizes, shape.slice(0, sizes.size()))) {
    std::string hint;
    if (at::is_expandable_to(sizes, shape)) {
      hint = "; it fits the trailing dimensions, so pass condition[None";
      for (int64_t i = 1; i < missing; ++i) {
        hint += ", None";
      }
      hint += "] or use torch.where";
    }
    TORCH_CHECK(false, "select: condition of shape ", sizes,
                " does not match the leading dimensions of the result's shape ", shape, hint);
  }
}

Tensor select_cpu(const Tensor& condition, const Tensor& x, const Tensor& y) {
  check(condition, x, y);
  Tensor aligned = condition;
  while (aligned.dim() > 0 && aligned.dim() < std::max(x.dim(), y.dim())) {
    aligned = aligned.unsqueeze(-1);
  }
  Plan plan({aligned, x, y}, x.scalar_type());
  plan.run({kKernel, x.scalar_type()});
  return std::move(plan).result();
}

template <c10::DispatchKey Key>
Tensor select_autocast(const Tensor& condition, const Tensor& x, const Tensor& y) {
  const c10::impl::ExcludeDispatchKeyGuard guard(Key);
  if (!is_float(x.scalar_type()) || !is_float(y.scalar_type())) {
    return select(condition, x, y);
  }
  const ScalarType dtype = c10::promoteTypes(x.scalar_type(), y.scalar_type());
  return select(condition, x.to(dtype), y.to(dtype));
}

template <c10::DispatchKey... Keys>
void register_autocast(torch::Library& m) {
  (m.impl("select", Keys, TORCH_FN(select_autocast<Keys>)), ...);
}

enum { kCondition, kX, kY };

Tensors backward(const Tensors& grads, const Arguments& arguments, Needs needs) {
  const Tensor &condition = arguments[kCondition].toTensor(), &grad = grads[0];
  const Tensor zero = grad.new_zeros({});
  return {{},
          needs[kX] ? select(condition, grad, zero) : Tensor(),
          needs[kY] ? select(condition, zero, grad) : Tensor()};
}

Tensors jvp(const Tensors& tangents, const Arguments& arguments) {
  const auto branch = [&](int i) {
    const Tensor& primal = arguments[i].toTensor();
    return tangents[i].defined() ? tangents[i].to(primal.scalar_type())
                                 : primal.new_zeros({}).expand_as(primal);
  };
  return {select(arguments[kCondition].toTensor(), branch(kX), branch(kY))};
}

}  // namespace

void define_select(torch::Library& m) {
  using c10::DispatchKey;
  m.def("select(Tensor condition, Tensor x, Tensor y) -> Tensor", {at::Tag::pt2_compliant_tag});
  m.impl("select", on_cpu(TORCH_FN(select_cpu)));
  m.impl("select",
         differentiable({"MyopsSelectBackward", {{}, {kCondition}, {kCondition}}, backward, jvp}));
  register_autocast<DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA, DispatchKey::AutocastMPS,
                    DispatchKey::AutocastXPU>(m);
}

}  // namespace myops

#include "lerp.h"

#include <ATen/FunctionalTensorWrapper.h>
#include <ATen/native/TypeProperties.h>

#include "autograd/compat.h"
#include "ops/support/numbers.h"

namespace myops {
namespace lerp_file {

bool is_float_or_complex(ScalarType dtype) {
  return is_float(dtype) || dtype == at::kComplexFloat || dtype == at::kComplexDouble;
}

template <class W>
Tensor lerp_cpu(const Tensor& self, const Tensor& end, const W& given) {
  const Weight weight(given);
  const ScalarType dtype = lerp_dtype("lerp", self, end, weight);
  const auto ends = broadcast(self.sizes(), end.sizes());
  TORCH_CHECK(ends, "lerp: self of shape ", brief(self.sizes()), " and end of shape ",
              brief(end.sizes()), " do not broadcast");
  if (const Tensor* tensor = weight.tensor()) {
    TORCH_CHECK(broadcast(*ends, tensor->sizes()), "lerp: weight of shape ", brief(tensor->sizes()),
                " and the ends of shape ", brief(at::IntArrayRef(*ends)), " do not broadcast");
  }
  Plan plan({self, end, weight.input()}, dtype);
  plan.run({kLerpKernel, at::toOpMathType(dtype)});
  return std::move(plan).result();
}

// Every compiler functionalizes, so this is where a symbolic weight becomes a tensor. If it stayed
// a number, AOTAutograd's cache could serve a graph in which an earlier value is a constant.
Tensor lerp_functionalized(const Tensor& self, const Tensor& end, const at::Scalar& weight) {
  if (weight.isSymbolic()) {
    const ScalarType dtype = lerp_dtype("lerp", self, end, weight);
    return myops::lerp(self, end, as_parameter(weight)).to(dtype);
  }
  // The rest is what torch does for any operator that has no such kernel.
  namespace functional = at::functionalization::impl;
  functional::sync(self);
  functional::sync(end);
  const auto unwrapped = [](const Tensor& tensor) {
    return functional::from_functional_tensor(tensor, /*assert_functional=*/false);
  };
  const at::AutoDispatchSkipFunctionalize guard;
  const Tensor result = myops::lerp(unwrapped(self), unwrapped(end), weight);
  const bool is_wrapped =
      functional::isFunctionalTensor(self) || functional::isFunctionalTensor(end);
  return is_wrapped ? functional::to_functional_tensor(result) : result;
}

}  // namespace lerp_file

ScalarType lerp_dtype(std::string_view op, const Tensor& self, const Tensor& end,
                      const Weight& weight) {
  using namespace lerp_file;
  check_rank(op, "self", self.dim());
  check_rank(op, "end", end.dim());
  check_rank(op, "weight", weight.tensor() ? weight.tensor()->dim() : 0);
  const auto is_like_self = [&](const Tensor& other) { return other.dtype() == self.dtype(); };
  if (is_float(self.scalar_type()) && is_like_self(end) &&
      (weight.tensor() ? is_like_self(*weight.tensor()) : !weight.is_complex())) {
    return self.scalar_type();
  }
  at::native::ResultTypeState state;
  for (const auto& [name, tensor] : {std::pair("self", &self), std::pair("end", &end)}) {
    TORCH_CHECK(is_float_or_complex(tensor->scalar_type()), op, ": ", name,
                " must be floating or complex, got ", name_of(tensor->scalar_type()));
    state = at::native::update_result_type_state(*tensor, state);
  }
  if (const Tensor* tensor = weight.tensor()) {
    const ScalarType dtype = tensor->scalar_type();
    TORCH_CHECK(is_float_or_complex(dtype) || is_real(dtype), op,
                ": weight has the unsupported dtype ", name_of(dtype));
    if (is_float_or_complex(dtype)) {
      state = at::native::update_result_type_state(*tensor, state);
    }
  }
  const ScalarType dtype = at::native::result_type(state);
  // Torch promotes float16 and a complex weight to complex32, for which there is no arithmetic.
  return weight.is_complex() || c10::isComplexType(dtype)
             ? c10::promoteTypes(dtype, at::kComplexFloat)
             : dtype;
}

Tensor lerp(const Tensor& self, const Tensor& end, const Tensor& weight) {
  using namespace lerp_file;
  static const auto op = find_op<decltype(lerp_cpu<Tensor>)>("lerp");
  return op.call(self, end, weight);
}

Tensor lerp(const Tensor& self, const Tensor& end, const at::Scalar& weight) {
  using namespace lerp_file;
  static const auto op = find_op<decltype(lerp_cpu<at::Scalar>)>("lerp", "Scalar");
  return op.call(self, end, weight);
}

void define_lerp(torch::Library& m) {
  using namespace lerp_file;
  // support/numbers.h says why the tensor form comes first.
  define(m, "lerp(Tensor self, Tensor end, Tensor weight) -> Tensor");
  define(m, "lerp.Scalar(Tensor self, Tensor end, Scalar weight) -> Tensor");
  m.impl("lerp", on_cpu(TORCH_FN(lerp_cpu<Tensor>)));
  m.impl("lerp.Scalar", on_cpu(TORCH_FN(lerp_cpu<at::Scalar>)));
  m.impl("lerp.Scalar", c10::DispatchKey::Functionalize, TORCH_FN(lerp_functionalized));
  m.impl("lerp", differentiable(lerp_derivatives()));
  m.impl("lerp.Scalar", differentiable(lerp_derivatives()));
}

}  // namespace myops

// lerp_, which updates one tensor in place.
#include "autograd/compat.h"
#include "ops/lerp.h"
#include "overlap.h"

namespace myops {
namespace lerp_inplace_file {

template <class W>
Tensor& lerp_inplace_cpu(Tensor& self, const Tensor& end, const W& given) {
  const Weight weight(given);
  const ScalarType compute = check_update("lerp_", self, end, weight);
  make_writable(self);
  if (find_conflicts(Update{&self, {&end, weight.tensor()}})[0]) {
    return self.copy_(myops::lerp(self, end, given));
  }
  Plan({self, end, weight.input()}, self).run({kLerpKernel, compute});
  return self;
}

// The update as lerp followed by copy_. Those two already handle forward mode, a weight's gradient
// and functionalization, so lerp_ needs no rules of its own for them.
template <class W>
Tensor& lerp_then_copy(Tensor& self, const Tensor& end, const W& given) {
  const Weight weight(given);
  check_update("lerp_", self, end, weight);
  // The weight's gradient reads the old self, which the copy overwrites.
  const bool is_saved = weight.tensor() && needs_derivative(*weight.tensor());
  return self.copy_(myops::lerp(is_saved ? self.clone() : self, end, given));
}

template <class W>
Tensor& lerp_inplace_autograd(c10::DispatchKeySet keys, Tensor& self, const Tensor& end,
                              const W& given) {
  const Weight weight(given);
  const auto has_tangent = [](const Tensor& t) { return t.defined() && t._fw_grad(0).defined(); };
  if (has_tangent(self) || has_tangent(end) ||
      (weight.tensor() && needs_derivative(*weight.tensor()))) {
    return lerp_then_copy(self, end, given);
  }
  const auto update = [&] {
    static const auto op =
        find_op<decltype(lerp_inplace_cpu<W>)>("lerp_", weight.tensor() ? "" : "Scalar");
    const at::AutoDispatchBelowAutograd guard;
    op.redispatch(keys & c10::after_autograd_keyset, self, end, given);
  };
  if (needs_derivative(self) || needs_derivative(end)) {
    static const Derivatives derivatives = lerp_derivatives();
    record_update(derivatives, {self, end, given}, update);
  } else {
    update();
  }
  return self;
}

template <class W>
void define_overload(torch::Library& m, const char* schema) {
  const std::string overload = define(m, schema, compat::inplace_tags());
  const char* name = overload.c_str();
  m.impl(name, on_cpu(TORCH_FN(lerp_inplace_cpu<W>)));
  m.impl(name, c10::DispatchKey::Autograd, TORCH_FN(lerp_inplace_autograd<W>));
  m.impl(name, c10::DispatchKey::Functionalize, TORCH_FN(lerp_then_copy<W>));
  m.impl(name, bumps_version());
}

}  // namespace lerp_inplace_file

ScalarType check_update(std::string_view op, const Tensor& self, const Tensor& end,
                        const Weight& weight) {
  const ScalarType dtype = lerp_dtype(op, self, end, weight);
  TORCH_CHECK(self.is_complex() || !c10::isComplexType(dtype), op, ": self of dtype ",
              name_of(self.scalar_type()), " cannot hold a result of dtype ", name_of(dtype));
  check_broadcasts_to_self(op, "end", end, self);
  if (weight.tensor()) {
    check_broadcasts_to_self(op, "weight", *weight.tensor(), self);
  }
  // Symbolic strides cannot be compared here. The fake, or copy_, checks those instead.
  TORCH_CHECK(self.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || !may_overlap_itself(self),
              op, ": self of shape ", brief(self.sizes()), " and strides ", brief(self.strides()),
              " may overlap itself in memory; clone it first");
  return at::toOpMathType(dtype);
}

void define_lerp_inplace(torch::Library& m) {
  using namespace lerp_inplace_file;
  define_overload<Tensor>(m, "lerp_(Tensor(a!) self, Tensor end, Tensor weight) -> Tensor(a!)");
  define_overload<at::Scalar>(
      m, "lerp_.Scalar(Tensor(a!) self, Tensor end, Scalar weight) -> Tensor(a!)");
}

}  // namespace myops

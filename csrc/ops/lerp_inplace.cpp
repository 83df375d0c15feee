// lerp_ and foreach_lerp_.
#include "autograd/compat.h"
#include "lerp.h"
#include "overlap.h"

namespace myops {
namespace {

// Returns the compute dtype.
ScalarType check(std::string_view op, const Tensor& self, const Tensor& end, const Weight& weight) {
  const ScalarType dtype = lerp_dtype(op, self, end, weight);
  TORCH_CHECK(self.is_complex() || !c10::isComplexType(dtype), op, ": self of dtype ",
              name_of(self.scalar_type()), " cannot hold a result of dtype ", name_of(dtype));
  check_broadcasts_to_self(op, "end", end, self);
  if (weight.tensor()) {
    check_broadcasts_to_self(op, "weight", *weight.tensor(), self);
  }
  // While tracing, the fake or copy_ makes this check.
  TORCH_CHECK(self.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || !may_overlap_itself(self),
              op, ": self of shape ", self.sizes(), " and strides ", self.strides(),
              " may overlap itself in memory; clone it first");
  return at::toOpMathType(dtype);
}

template <class W>
Tensor& lerp_inplace_cpu(Tensor& self, const Tensor& end, const W& given) {
  const Weight weight(given);
  const ScalarType compute = check("lerp_", self, end, weight);
  if (may_interfere(Update{&self, {&end, weight.tensor()}})) {
    return self.copy_(myops::lerp(self, end, given));
  }
  Plan({self, end, weight.input()}, self).run({kLerpKernel, compute});
  return self;
}

// Between them, lerp and copy_ cover views, both modes of autograd and functionalization.
template <class W>
Tensor& lerp_then_copy(Tensor& self, const Tensor& end, const W& given) {
  const Weight weight(given);
  check("lerp_", self, end, weight);
  // The weight's gradient reads the old self, which the copy overwrites.
  const bool is_saved = weight.tensor() && needs_derivative(*weight.tensor());
  return self.copy_(myops::lerp(is_saved ? self.clone() : self, end, given));
}

template <class W>
Tensor& lerp_inplace_autograd(c10::DispatchKeySet keys, Tensor& self, const Tensor& end,
                              const W& given) {
  const Weight weight(given);
  if (needs_derivative(self) || needs_derivative(end) ||
      (weight.tensor() && needs_derivative(*weight.tensor()))) {
    return lerp_then_copy(self, end, given);
  }
  static const auto op =
      find_op<decltype(lerp_inplace_cpu<W>)>("lerp_", weight.tensor() ? "" : "Scalar");
  const at::AutoDispatchBelowAutograd guard;
  op.redispatch(keys & c10::after_autograd_keyset, self, end, given);
  return self;
}

template <class W>
void foreach_lerp_cpu(at::TensorList self, at::TensorList end, const W& given) {
  TORCH_CHECK(self.size() == end.size(), "foreach_lerp_: self and end must be of one length, got ",
              self.size(), " and ", end.size());
  const Weight weight(given);
  std::vector<Task> tasks;
  std::vector<Update> updates;
  bool lazy_views = false;
  for (size_t i = 0; i < self.size(); ++i) {
    const std::string op = "foreach_lerp_ (pair " + std::to_string(i) + ")";
    TORCH_CHECK(self[i].sizes() == end[i].sizes(), op, ": self and end must be of one shape, got ",
                self[i].sizes(), " and ", end[i].sizes());
    tasks.push_back({kLerpKernel, check(op, self[i], end[i], weight)});
    updates.push_back({&self[i], {&end[i], weight.tensor()}});
    lazy_views |= self[i].is_conj() || self[i].is_neg() || end[i].is_conj() || end[i].is_neg();
  }
  if (lazy_views || may_interfere(updates)) {
    Tensors results;
    for (size_t i = 0; i < self.size(); ++i) {
      results.push_back(myops::lerp(self[i], end[i], given));
    }
    for (size_t i = 0; i < self.size(); ++i) {
      self[i].copy_(results[i]);
    }
    return;
  }
  std::vector<Plan> plans;
  plans.reserve(self.size());
  for (size_t i = 0; i < self.size(); ++i) {
    plans.push_back(Plan({self[i], end[i], weight.input()}, self[i]));
  }
  Plan::run_together(plans, tasks);
}

void foreach_lerp_autograd(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                           c10::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 3);
  for (const auto& [name, list] :
       {std::pair("self", &arguments[0]), std::pair("end", &arguments[1])}) {
    const auto tensors = list->toListRef();
    for (size_t i = 0; i < tensors.size(); ++i) {
      TORCH_CHECK(!needs_derivative(tensors[i].toTensor()), "foreach_lerp_ (pair ", i, "): ", name,
                  " requires grad, and foreach_lerp_ has no derivative; call it under "
                  "torch.no_grad() or use lerp_");
    }
  }
  const at::AutoDispatchBelowAutograd guard;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

template <class W>
void define_overload(torch::Library& m, const char* name, const char* weight) {
  const auto tags = compat::inplace_tags();
  m.def(c10::str(name, "(Tensor(a!) self, Tensor end, ", weight, " weight) -> Tensor(a!)").c_str(),
        tags);
  m.impl(name, on_cpu(TORCH_FN(lerp_inplace_cpu<W>)));
  m.impl(name, c10::DispatchKey::Autograd, TORCH_FN(lerp_inplace_autograd<W>));
  m.impl(name, c10::DispatchKey::Functionalize, TORCH_FN(lerp_then_copy<W>));
  m.impl(name, bumps_version());
}

template <class W>
void define_foreach_lerp(torch::Library& m, const char* name, const char* weight) {
  using c10::DispatchKey;
  using torch::CppFunction;
  m.def(c10::str(name, "(Tensor(a!)[] self, Tensor[] end, ", weight, " weight) -> ()").c_str(),
        {at::Tag::pt2_compliant_tag});
  m.impl(name, on_cpu(TORCH_FN(foreach_lerp_cpu<W>)));
  m.impl(name, DispatchKey::Autograd, CppFunction::makeFromBoxedFunction<foreach_lerp_autograd>());
  m.impl(name, bumps_version());
  // Torch's fallbacks for these views cannot write to a list.
  m.impl(name, DispatchKey::Conjugate, CppFunction::makeFallthrough());
  m.impl(name, DispatchKey::Negative, CppFunction::makeFallthrough());
}

}  // namespace

void define_lerp_inplace(torch::Library& m) {
  define_overload<Tensor>(m, "lerp_", "Tensor");
  define_overload<at::Scalar>(m, "lerp_.Scalar", "Scalar");
  define_foreach_lerp<at::Scalar>(m, "foreach_lerp_", "Scalar");
  // A compiled graph takes its weight as a tensor, so that a new value needs no new graph.
  define_foreach_lerp<Tensor>(m, "_foreach_lerp_tensor_", "Tensor");
}

}  // namespace myops

// What every operator's file uses.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "autograd/derivatives.h"
#include "cpu/launch/plan.h"

namespace myops {

using at::ScalarType;
using at::Tensor;

template <class F>
torch::CppFunction on_cpu(F&& kernel) {
  return torch::dispatch(c10::DispatchKey::CPU, std::forward<F>(kernel));
}

// Declares an operator's schema, and marks the operator as one that torch.compile supports. Returns
// its name, with that of its overload.
inline std::string define(torch::Library& m, const std::string& schema,
                          std::vector<at::Tag> tags = {}) {
  tags.push_back(at::Tag::pt2_compliant_tag);
  m.def(schema.c_str(), std::as_const(tags));
  return schema.substr(0, schema.find('('));
}

// Declares an operator that only calls others. Torch traces through it, so it needs no kernel,
// fake, derivatives or vmap rule of its own.
template <class F>
std::string define_composite(torch::Library& m, const std::string& schema, F function) {
  const std::string name = define(m, schema);
  m.impl(name.c_str(), c10::DispatchKey::CompositeImplicitAutograd, function);
  m.impl(name.c_str(), c10::DispatchKey::FuncTorchBatchedDecomposition, function);
  return name;
}

// A handle by which to call one of our operators through the dispatcher, and so through autograd.
template <class Signature>
c10::TypedOperatorHandle<Signature> find_op(const std::string& name,
                                            const std::string& overload = "") {
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow(("myops::" + name).c_str(), overload.c_str())
      .typed<Signature>();
}

// The dtype as Python spells it.
inline std::string name_of(ScalarType dtype) {
  // Where Python passes None for a tensor, an undefined tensor arrives here.
  return dtype == ScalarType::Undefined ? "None"
                                        : c10::str("torch.", c10::getDtypeNames(dtype).first);
}

// Formats a shape for an error message. Of a long shape, only the first and last sizes are shown.
template <class T>
std::string brief(at::ArrayRef<T> sizes) {
  constexpr size_t kEnds = 6;
  if (sizes.size() <= 2 * kEnds) {
    return c10::str(sizes);
  }
  return c10::str("[", c10::Join(", ", sizes.slice(0, kEnds)), ", ..., ",
                  c10::Join(", ", sizes.slice(sizes.size() - kEnds)), "]");
}

inline void check_rank(std::string_view op, const char* name, int64_t rank) {
  constexpr int64_t kMaxRank = 1000;
  TORCH_CHECK(rank <= kMaxRank, op, ": ", name, " has ", rank, " dimensions, and the limit is ",
              kMaxRank);
}

inline bool is_float(ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kDouble || dtype == at::kHalf ||
         dtype == at::kBFloat16;
}

inline bool is_real(ScalarType dtype) {
  return is_float(dtype) || c10::isIntegralType(dtype, /*includeBool=*/true);
}

inline void check_broadcasts_to_self(std::string_view op, const char* name, const Tensor& argument,
                                     const Tensor& self) {
  TORCH_CHECK(at::is_expandable_to(argument.sym_sizes(), self.sym_sizes()), op, ": ", name,
              " of shape ", brief(argument.sym_sizes()), " does not broadcast to self's shape ",
              brief(self.sym_sizes()));
}

// The shape to which a and b broadcast, if there is one.
inline std::optional<at::DimVector> broadcast(at::IntArrayRef a, at::IntArrayRef b) {
  if (a.size() < b.size()) {
    std::swap(a, b);
  }
  at::DimVector shape(a);
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = shape[a.size() - b.size() + i];
    if (size == 1) {
      size = b[i];
    } else if (b[i] != 1 && b[i] != size) {
      return std::nullopt;
    }
  }
  return shape;
}

// The same for sizes that may be symbolic, where a mismatch raises an error with `message()`. A
// size that depends on data is taken not to be 1, and checked at run time.
template <class Message>
c10::SymDimVector broadcast_symbolic(c10::SymIntArrayRef a, c10::SymIntArrayRef b,
                                     Message message) {
  c10::SymDimVector shape(std::max(a.size(), b.size()), 1);
  std::copy(a.rbegin(), a.rend(), shape.rbegin());
  for (size_t i = 0; i < b.size(); ++i) {
    c10::SymInt& size = shape[shape.size() - b.size() + i];
    if (TORCH_GUARD_OR_FALSE(size.sym_eq(1))) {
      size = b[i];
    } else if (!TORCH_GUARD_OR_FALSE(b[i].sym_eq(1))) {
      TORCH_SYM_CHECK(size.sym_eq(b[i]), message());
    }
  }
  return shape;
}

}  // namespace myops

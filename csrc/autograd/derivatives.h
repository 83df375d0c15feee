// Autograd for any operator, so that an operator states only its formulas.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <bitset>
#include <functional>

namespace myops {

using Tensors = std::vector<at::Tensor>;
using Arguments = std::vector<c10::IValue>;

constexpr size_t kMaxArguments = 32;  // checked at the first call that needs a derivative
using Needs = std::bitset<kMaxArguments>;

// Everything is indexed by position in the schema, and an undefined tensor stands for zeros. The
// formulas must be made of differentiable operators; that is what gives the higher orders.
struct Derivatives {
  // The name of the graph node.
  std::string name;

  // reads[i] lists the arguments that argument i's gradient reads. Only those are saved, and
  // backward finds None in place of the others.
  std::vector<std::vector<int>> reads;

  // The arguments' gradients. Each may keep the broadcast shape and the promoted dtype.
  std::function<Tensors(const Tensors& grads, const Arguments&, Needs)> backward;

  // The results' tangents. Each need only broadcast to its result.
  std::function<Tensors(const Tensors& tangents, const Arguments&)> jvp;

  // If set, an argument that needs a gradient but was not saved may come as a tensor of its shape
  // and dtype, whose values mean nothing. With that, backward can sum and round on the way.
  bool takes_stand_ins = false;
};

// The Autograd kernel of a functional operator. `reads` may cover only the leading arguments, or
// none. A call that needs a derivative by a later one runs `<name>_expanded`, which the Python
// package defines in differentiable operators.
torch::CppFunction differentiable(Derivatives derivatives = {});

// The ADInplaceOrView kernel of an operator that writes to its first argument.
torch::CppFunction bumps_version();

// Whether either mode of autograd follows this tensor now.
bool needs_derivative(const at::Tensor& tensor);

// The argument as a tensor; undefined for None.
inline at::Tensor tensor_or_undefined(const c10::IValue& argument) {
  return argument.isTensor() ? argument.toTensor() : at::Tensor();
}

// a + b and a * b, where an undefined tensor stands for zeros.
inline at::Tensor plus(const at::Tensor& a, const at::Tensor& b) {
  return !a.defined() ? b : !b.defined() ? a : a.add(b);
}

inline at::Tensor times(const at::Tensor& a, const at::Tensor& b) {
  return a.defined() && b.defined() ? a.mul(b) : at::Tensor();
}

}  // namespace myops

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

// An operator's derivative formulas. Every list is indexed by position in the schema, and an
// undefined tensor stands for zeros. The formulas must be made of differentiable operators, because
// autograd gets the higher orders by differentiating them.
struct Derivatives {
  // The name of the graph node.
  std::string name;

  // reads[i] lists the arguments that argument i's gradient reads. Only those are saved, and
  // backward finds None in place of the others.
  std::vector<std::vector<int>> reads;

  // Computes the arguments' gradients. Each may have the broadcast shape and the promoted dtype,
  // because autograd sums and casts it to match its argument.
  std::function<Tensors(const Tensors& grads, const Arguments&, Needs)> backward;

  // Computes the results' tangents. Each need only broadcast to its result.
  std::function<Tensors(const Tensors& tangents, const Arguments&)> jvp;

  // If this is set, backward receives a stand-in for each argument that needs a gradient but was
  // not saved: a tensor with the argument's shape and dtype, whose values mean nothing. A fused
  // backward can then write each gradient at its final shape and dtype, with no larger temporary.
  bool takes_stand_ins = false;
};

// Makes the Autograd kernel of a functional operator.
//
// The formulas cover the arguments that have an entry in `reads`. A call that needs a derivative by
// any later argument runs the operator `<name>_expanded` instead. That is the same arithmetic in
// differentiable operators, which `register_expansion` defines in Python. The backward operators
// pass no formulas at all, so every derivative of second or higher order comes from an expansion.
torch::CppFunction differentiable(Derivatives derivatives = {});

// Runs `update`, which writes to the first argument, and records that for reverse mode. No gradient
// that is needed may read that argument.
void record_update(const Derivatives& derivatives, const Arguments& arguments,
                   c10::function_ref<void()> update);

// Makes the ADInplaceOrView kernel of an operator that writes to its first argument. It raises that
// tensor's version, by which autograd notices that a saved tensor has been overwritten.
torch::CppFunction bumps_version();

// Whether either mode of autograd follows this tensor now.
bool needs_derivative(const at::Tensor& tensor);

// Returns the argument if it is a tensor, and otherwise an undefined tensor.
inline at::Tensor tensor_or_undefined(const c10::IValue& argument) {
  return argument.isTensor() ? argument.toTensor() : at::Tensor();
}

// a + b, where an undefined tensor stands for zeros.
inline at::Tensor plus(const at::Tensor& a, const at::Tensor& b) {
  return !a.defined() ? b : !b.defined() ? a : a.add(b);
}

}  // namespace myops

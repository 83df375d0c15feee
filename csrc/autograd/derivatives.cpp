// Reverse mode is a graph node, and forward mode sets the results' tangents, as in torch's own
// operators. The simpler routes fall short: torch::autograd::Function raises under torch.func, and
// a backward registered from Python makes torch.func.jvp return zeros.
#include "derivatives.h"

#include <ATen/ops/real.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include "compat.h"

namespace myops {
namespace derivatives_file {

namespace ag = torch::autograd;
namespace compiled = torch::dynamo::autograd;

// Runs the backward formula. `complex` says which of the arguments are complex.
Tensors gradients(const Derivatives& derivatives, const Tensors& grads, const Arguments& arguments,
                  Needs needs, Needs complex) {
  Tensors result;
  if (needs.any() && std::ranges::any_of(grads, &at::Tensor::defined)) {
    result = derivatives.backward(grads, arguments, needs);
  }
  result.resize(arguments.size());
  // The engine sums over broadcast dimensions and casts, but does not drop an imaginary part.
  for (size_t i = 0; i < result.size(); ++i) {
    if (!needs[i]) {
      result[i].reset();
    } else if (result[i].defined() && result[i].is_complex() && !complex[i]) {
      result[i] = at::real(result[i]);
    }
  }
  return result;
}

// The graph node of one call. It saves only the arguments that the wanted gradients read.
class Backward : public compat::Node {
 public:
  Backward(const Derivatives& derivatives, const Arguments& arguments)
      : derivatives_(derivatives), tensors_(arguments.size()), numbers_(arguments.size()) {
    ag::edge_list edges(arguments.size());
    Needs saves;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (const auto tensor = tensor_or_undefined(arguments[i]);
          tensor.defined() && tensor.requires_grad()) {
        edges[i] = ag::impl::gradient_edge(tensor);
        complex_[i] = tensor.is_complex();
        for (const int read : derivatives.reads.at(i)) {
          saves.set(read);
        }
      }
    }
    set_next_edges(std::move(edges));
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (saves[i] && arguments[i].isTensor()) {
        tensors_[i] = ag::SavedVariable(arguments[i].toTensor(), /*is_output=*/false);
      } else if (saves[i]) {
        numbers_[i] = arguments[i];
      }
    }
  }

  std::string name() const override { return derivatives_.name; }

  Tensors apply(Tensors&& grads) override {
    const std::lock_guard lock(mutex_);
    Arguments arguments = unpack();
    if (derivatives_.takes_stand_ins && grads[0].defined()) {
      add_stand_ins(arguments, grads[0]);
    }
    return gradients(derivatives_, grads, arguments, needs(), complex_);
  }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (ag::SavedVariable& tensor : tensors_) {
      tensor.reset_data();
    }
  }

  void release_saved() override { tensors_.clear(); }

  // Compiled autograd uses what this collects as the key of its cache.
  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(name());
    args.collect(tensors_, /*is_output=*/false);
    args.collect(uint64_t(complex_.to_ulong()));
    for (const c10::IValue& number : numbers_) {
      args.collect(number.isNone() ? std::nullopt : std::optional(number.toScalar()));
    }
  }

  // Compiled autograd calls this in place of apply, to record the backward formula in its graph.
  Tensors apply_with_saved(const Tensors& grads, compiled::SwapSavedVariables& saved) override {
    saved.before(tensors_);
    const Arguments arguments = unpack();
    std::vector<at::TypePtr> schema;
    for (const c10::IValue& argument : arguments) {
      schema.push_back(argument.isTensor() ? at::TensorType::get() : argument.type());
    }
    const auto function = [&derivatives = derivatives_, needs = needs(), complex = complex_](
                              const Tensors& grads, const Arguments& arguments) {
      return gradients(derivatives, grads, arguments, needs, complex);
    };
    const auto& python = compiled::getPyCompilerInterface();
    const std::string bound = python->bind_function(saved.get_py_compiler(), name(), function,
                                                    schema, /*is_custom_function=*/true);
    using Metadata = std::vector<std::optional<ag::InputMetadata>>;
    Tensors result = python->call_function(
        saved.get_py_compiler(), "apply_functional", bound, grads, arguments,
        compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
    saved.after(tensors_);
    return result;
  }

 private:
  Arguments unpack() const {
    Arguments arguments = numbers_;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (at::Tensor tensor = tensors_[i].unpack(); tensor.defined()) {
        arguments[i] = std::move(tensor);
      }
    }
    return arguments;
  }

  void add_stand_ins(Arguments& arguments, const at::Tensor& grad) const {
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].isNone() && task_should_compute_output(i)) {
        const ag::InputMetadata& like =
            next_edge(i).function->input_metadata(next_edge(i).input_nr);
        const auto dtype = c10::typeMetaToScalarType(like.dtype());
        const auto shape = like.shape_as_dim_vector();
        const bool is_like_grad = dtype == grad.scalar_type() &&
                                  TORCH_GUARD_OR_FALSE(c10::sym_equals(shape, grad.sym_sizes()));
        arguments[i] = is_like_grad ? grad : grad.new_zeros({}, dtype).expand_symint(shape);
      }
    }
  }

  Needs needs() const {
    Needs needs;
    for (size_t i = 0; i < num_outputs(); ++i) {
      needs[i] = task_should_compute_output(i);
    }
    return needs;
  }

  const Derivatives& derivatives_;
  std::vector<ag::SavedVariable> tensors_;
  Arguments numbers_;
  Needs complex_;
};

// Forward mode: gives the results their tangents, if any argument has one.
void set_tangents(const Derivatives& derivatives, Arguments arguments, const Tensors& results) {
  Tensors tangents(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (const auto tensor = tensor_or_undefined(arguments[i]); ag::isFwGradDefined(tensor)) {
      tangents[i] = tensor._fw_grad(/*level=*/0);
      arguments[i] = tensor._fw_primal(/*level=*/0);
    }
  }
  if (std::ranges::none_of(tangents, &at::Tensor::defined)) {
    return;
  }
  tangents = derivatives.jvp(tangents, arguments);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].defined() && tangents[i].defined()) {
      at::Tensor tangent = tangents[i].to(results[i].options());
      if (!TORCH_GUARD_OR_FALSE(c10::sym_equals(tangent.sym_sizes(), results[i].sym_sizes()))) {
        tangent = tangent.expand_as(results[i]).clone();
      }
      results[i]._set_fw_grad(tangent, /*level=*/0, /*is_inplace_op=*/false);
    }
  }
}

// Runs the operator's kernel, with autograd turned off for whatever that calls.
void redispatch(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
}

class Differentiable : public c10::OperatorKernel {
 public:
  explicit Differentiable(Derivatives derivatives) : derivatives_(std::move(derivatives)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    const auto given = torch::jit::last(*stack, op.schema().arguments().size());
    const auto is_followed = [](auto& a) { return a.isTensor() && needs_derivative(a.toTensor()); };
    if (std::ranges::none_of(given, is_followed)) {
      return redispatch(op, keys, stack);
    }
    if (std::ranges::any_of(given.slice(derivatives_.reads.size()), is_followed)) {
      const std::string expanded = op.schema().name() + "_expanded";
      return c10::Dispatcher::singleton().findSchemaOrThrow(expanded.c_str(), "").callBoxed(stack);
    }
    TORCH_INTERNAL_ASSERT(given.size() <= kMaxArguments);
    const Arguments arguments = given.vec();
    redispatch(op, keys, stack);

    Tensors results;
    for (const c10::IValue& result : torch::jit::last(*stack, op.schema().returns().size())) {
      results.push_back(tensor_or_undefined(result));
    }
    if (std::ranges::any_of(
            arguments, [](auto& a) { return ag::compute_requires_grad(tensor_or_undefined(a)); })) {
      ag::set_history(results, compat::make_node<Backward>(derivatives_, arguments));
    }
    set_tangents(derivatives_, arguments, results);
  }

 private:
  const Derivatives derivatives_;
};

void bump_version(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
  const c10::IValue& self = torch::jit::peek(*stack, 0, op.schema().arguments().size());
  const Tensors targets = self.isTensor() ? Tensors{self.toTensor()} : self.toTensorVector();
  for (const at::Tensor& target : targets) {
    TORCH_CHECK(!target.is_inference() || c10::InferenceMode::is_enabled(), op.schema().name(),
                ": self is an inference tensor, which cannot be updated outside inference mode");
  }
  redispatch(op, keys, stack);
  for (const at::Tensor& target : targets) {
    ag::impl::bump_version(target);
  }
}

}  // namespace derivatives_file

torch::CppFunction differentiable(Derivatives derivatives) {
  using namespace derivatives_file;
  return torch::dispatch(c10::DispatchKey::Autograd,
                         torch::CppFunction::makeFromBoxedFunctor(
                             std::make_unique<Differentiable>(std::move(derivatives))));
}

void record_update(const Derivatives& derivatives, const Arguments& arguments,
                   c10::function_ref<void()> update) {
  using namespace derivatives_file;
  const at::Tensor& self = arguments[0].toTensor();
  ag::check_inplace(self, /*requires_grad=*/true);
  const auto node = compat::make_node<Backward>(derivatives, arguments);
  update();
  ag::rebase_history(self, node);
}

torch::CppFunction bumps_version() {
  using namespace derivatives_file;
  return torch::dispatch(c10::DispatchKey::ADInplaceOrView,
                         torch::CppFunction::makeFromBoxedFunction<bump_version>());
}

bool needs_derivative(const at::Tensor& tensor) {
  return tensor.defined() && ((tensor.requires_grad() && at::GradMode::is_enabled()) ||
                              tensor._fw_grad(/*level=*/0).defined());
}

}  // namespace myops

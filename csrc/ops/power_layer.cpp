// _power_layer: all that nn.BoxCox and nn.YeoJohnson compute, in either direction.
#include <ATen/Dispatch.h>

#include "autograd/fused_backward.h"
#include "cpu/kernels/parameters.h"
#include "curve.h"

namespace myops {
namespace {

constinit const CurveKernels kKernels = {"_power_layer", "_power_layer_backward"};

// Exported programs hold this operator, so its signature and meaning are a stored format.
constexpr char kArguments[] =
    "Tensor self, Tensor lambda1, Tensor offset, Tensor scale, Tensor lambda2, Tensor floor, "
    "Tensor mean, Tensor std, Tensor low, Tensor high, Tensor span, Tensor nonnegative, "
    "bool yeo_johnson, bool inverse, bool tails, float? nan";
enum { kInput, kLambda, kSpan = 10, kTensors = 12 };
enum { kIsYeoJohnson = kTensors, kIsInverse, kTails, kNan, kArity };

// A call's arguments, checked and made ready for either kernel.
class Call {
 public:
  Call(const c10::OperatorHandle& op, const char* name, at::ArrayRef<c10::IValue> arguments,
       size_t first)
      : self_(arguments[kInput].toTensor()) {
    c10::SmallVector<Parameter, kTensors> state;
    inputs.emplace_back(self_);
    for (int i = kLambda; i < kTensors; ++i) {
      state.push_back({op.schema().arguments()[first + i].name().c_str(), arguments[i].toTensor()});
      inputs.emplace_back(arguments[i].toTensor());
    }
    check_curve(name, self_, state);
    if (!arguments[kTails].toBool()) {
      static constexpr float kNoSpan = 0;
      inputs[kSpan] = {&kNoSpan, at::kFloat};
    }
    const ScalarType own = arguments[kLambda].toTensor().scalar_type();
    TORCH_CHECK(is_float(own), name, ": lambda1 must be floating, got ", name_of(own));
    dtype = self_.is_floating_point() ? self_.scalar_type() : own;
    wider_ = c10::promoteTypes(dtype, own);
    parameters_ = {arguments[kIsYeoJohnson].toBool(), arguments[kIsInverse].toBool(),
                   arguments[kNan].toOptional<double>().value_or(NAN), greatest(dtype)};
  }

  Task task(const KernelRef& kernel) const {
    return curve_task(kernel, self_, wider_, &parameters_);
  }

  c10::SmallVector<Input, kTensors + 1> inputs;
  ScalarType dtype;  // of the result

 private:
  static double greatest(ScalarType dtype) {
    return AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, dtype, "_power_layer", [] {
      return double(std::numeric_limits<scalar_t>::max());
    });
  }

  const Tensor& self_;
  ScalarType wider_;
  LayerParameters parameters_;
};

void layer_cpu(const c10::OperatorHandle& op, c10::Stack* stack) {
  const Call call(op, kKernels.name, torch::jit::last(*stack, kArity), /*first=*/0);
  Plan plan(call.inputs, call.dtype);
  plan.run(call.task(kKernels.forward));
  torch::jit::drop(*stack, kArity);
  torch::jit::push(*stack, std::move(plan).result());
}

void layer_backward_cpu(const c10::OperatorHandle& op, c10::Stack* stack) {
  const char* name = kKernels.backward_name;
  const auto all = torch::jit::last(*stack, kArity + 2), arguments = all.slice(1, kArity);
  const Tensor &grad = all.front().toTensor(), &self = arguments[kInput].toTensor();
  const auto mask = all.back().to<std::array<bool, 2>>();
  Call call(op, name, arguments, /*first=*/1);
  check_curve(name, self, {{"grad", grad}});
  call.inputs.emplace_back(grad);
  const Tensor gradients[] = {
      empty_self_gradient(name, self, mask[0]),
      empty_parameter_gradient(name, arguments[kLambda].toTensor(), mask[1])};
  Plan(call.inputs, gradients).run(call.task(kKernels.backward));
  torch::jit::drop(*stack, kArity + 2);
  torch::jit::push(*stack, gradients[0], gradients[1]);
}

}  // namespace

void define_power_layer(torch::Library& m) {
  using torch::CppFunction;
  const FusedBackward fused(kKernels.backward_name, 2);
  define(m, kKernels.name, c10::str("(", kArguments, ") -> Tensor"));
  m.impl(kKernels.name, on_cpu(CppFunction::makeFromBoxedFunction<layer_cpu>()));
  m.impl(kKernels.name, differentiable(fused.derivatives("PowerLayerBackward", kArity)));

  define(m, kKernels.backward_name,
         c10::str("(Tensor grad, ", kArguments, ", bool[2] output_mask) -> (Tensor, Tensor)"));
  m.impl(kKernels.backward_name, on_cpu(CppFunction::makeFromBoxedFunction<layer_backward_cpu>()));
  m.impl(kKernels.backward_name, differentiable());
}

}  // namespace myops

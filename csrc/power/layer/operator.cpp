// _fitted_curve: all that nn.BoxCox and nn.YeoJohnson compute, in either direction. One kernel
// turns the state into a table of constants, and a second evaluates the elements.
#include <ATen/Dispatch.h>
#include <ATen/EmptyTensor.h>

#include <numeric>
#include <span>

#include "autograd/fused_backward.h"
#include "constants.h"
#include "ops/support/curve.h"

namespace myops {
namespace layer_file {

const KernelRef kLayerKernel("layer");
const KernelRef kLayerBackwardKernel("layer_backward");

// Exported programs hold this operator, so its signature and meaning are a stored format.
#define MYOPS_ARGUMENT(name) "Tensor " #name ", "
constexpr char kLayerArguments[] = "Tensor self, " MYOPS_FOR_EACH_ENTRY(MYOPS_ARGUMENT)  //
    "int kind, bool standardize, int tails, bool cuts_at_zero, Tensor? version, "
    "Tensor? stored_kind, Tensor? offset_rest, int direction, float? nan, ScalarType? dtype";
#undef MYOPS_ARGUMENT
enum { kInput, kLambda, kOffset, kScale, kTensorCount = 1 + kEntryCount };
enum {
  kKind = kTensorCount,
  kStandardize,
  kTails,
  kCutsAtZero,
  kVersion,
  kStoredKind,
  kOffsetRest
};
enum { kDirection = kOffsetRest + 1, kNan, kResultDtype, kLayerArity };

// Whether the predicate holds for every element, as a float.
template <class Predicate>
bool holds_throughout(const Tensor& tensor, Predicate predicate) {
  check_storage(tensor);
  if (tensor.scalar_type() == at::kDouble && tensor.is_contiguous()) {
    return std::ranges::all_of(std::span(tensor.const_data_ptr<double>(), tensor.numel()),
                               predicate);
  }
  const Tensor floats = tensor.scalar_type() == at::kFloat ? tensor : tensor.to(at::kFloat);
  const Tensor dense = floats.contiguous();
  return std::ranges::all_of(std::span(dense.const_data_ptr<float>(), dense.numel()), predicate);
}

double greatest_of(ScalarType dtype) {
  return AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, dtype, "_fitted_curve", [] {
    return double(std::numeric_limits<scalar_t>::max());
  });
}

// A call's arguments, checked, and the table that they give.
class LayerCall {
 public:
  // `formals` describes the arguments, for the names in error messages.
  LayerCall(const char* op, at::ArrayRef<c10::IValue> arguments, const c10::Argument* formals)
      : arguments_(arguments) {
    const Tensor &self = tensor(kInput), &offset = tensor(kOffset);
    check_real(op, "self", self);
    for (int i = kLambda; i < kTensorCount; ++i) {
      const char* name = formals[i].name().c_str();
      check_real(op, name, tensor(i));
      const ScalarType own = tensor(i).scalar_type();
      // A trainer may cast lambda1 for its forward pass, as it casts every parameter.
      TORCH_CHECK(i == kLambda || (own != at::kHalf && own != at::kBFloat16), op, ": the buffer ",
                  name, " is ", name_of(own),
                  ", which cannot describe raw data. Exempt the layer from the tool that cast its "
                  "buffers, and fit or load it again; layer.to(dtype) sets the output's dtype "
                  "safely");
      if (tensor(i).sizes() != at::IntArrayRef(state_shape_)) {
        check_broadcasts_to_self(op, name, tensor(i), self);
        state_shape_ = *broadcast(state_shape_, tensor(i).sizes());
      }
    }
    TORCH_CHECK(offset.is_floating_point(), op, ": offset must be floating, got ",
                name_of(offset.scalar_type()));
    const int64_t kind = arguments[kKind].toInt(), direction = arguments[kDirection].toInt();
    const int64_t tails = arguments[kTails].toInt();
    TORCH_CHECK(
        (kind == 0 || kind == 1) && (direction == 0 || direction == 1) && 0 <= tails && tails <= 3,
        op, ": kind and direction must be 0 or 1, and tails from 0 to 3");
    TORCH_CHECK(is_ready(kind),
                "the layer's state is of another version or kind, or has been cast from float64, "
                "and has not been loaded. Pass it to load_state_dict, as in "
                "model.load_state_dict(model.state_dict())");

    const ScalarType natural = self.is_floating_point() ? self.scalar_type() : offset.scalar_type();
    // The inverse gives raw data, which 16 bits cannot hold.
    const bool is_inverse = Direction(direction) == Direction::Inverse;
    result_dtype_ = arguments[kResultDtype].toOptional<ScalarType>().value_or(
        is_inverse ? at::toOpMathType(natural) : natural);
    TORCH_CHECK(is_float(result_dtype_), op, ": dtype must be floating, got ",
                name_of(result_dtype_));
    const ScalarType widest = c10::promoteTypes(natural, offset.scalar_type());
    compute_ = curve_task(kLayerKernel, self, widest).compute;
    parameters_.kind = Kind(kind);
    parameters_.direction = Direction(direction);
    parameters_.tails = Tails(tails);
    parameters_.cuts_at_zero = arguments[kCutsAtZero].toBool();
    parameters_.is_double = compute_ == at::kDouble;
    parameters_.missing = arguments[kNan].toOptional<double>().value_or(NAN);
    parameters_.greatest = greatest_of(result_dtype_);
  }

  Tensor result() {
    // An output that is not standardized takes the exact formula, so that it matches the box_cox or
    // yeo_johnson operator to the last bit.
    parameters_.is_quick = !parameters_.is_double && arguments_[kStandardize].toBool();
    fill_table();
    Plan plan({tensor(kInput), features_}, result_dtype_);
    plan.run(task(kLayerKernel));
    return std::move(plan).result();
  }

  void write_gradients(const Tensor& grad, at::TensorList gradients) {
    parameters_.is_quick = !parameters_.is_double;
    fill_table();
    Plan({tensor(kInput), features_, grad}, gradients).run(task(kLayerBackwardKernel));
  }

 private:
  const Tensor& tensor(int index) const { return arguments_[index].toTensor(); }

  // Whether a layer's state is as load_state_dict would leave it. Other callers pass no version.
  bool is_ready(int64_t kind) const {
    if (arguments_[kVersion].isNone()) {
      return true;
    }
    // Averaging a model may blur these two.
    const auto is_near = [](double wanted) {
      return [wanted](double stored) { return std::abs(stored - wanted) < 0.5; };
    };
    if (!holds_throughout(tensor(kVersion), is_near(kStateVersion)) ||
        !holds_throughout(tensor(kStoredKind), is_near(kind))) {
      return false;
    }
    return tensor(kOffset).scalar_type() == at::kDouble ||
           (holds_throughout(tensor(kOffsetRest), [](double rest) { return rest == 0; }) &&
            holds_throughout(tensor(kScale), [](double s) { return s != 0 && !std::isinf(s); }));
  }

  Task task(const KernelRef& kernel) const {
    return {kernel, compute_, /*grain=*/16384, &parameters_};
  }

  // Numbers the table's columns. Where the features lie in the middle of short samples, as in
  // [batch, channels, time], a column for each position in a sample spares the kernel from copying.
  void number_features() {
    const Tensor& self = tensor(kInput);
    constexpr int64_t kMostPositions = 1024, kLeastSamples = 128;
    const bool is_one_list = state_shape_.size() == 1 && state_shape_[0] > 1;
    const int64_t positions = is_one_list ? self.stride(-1) * self.size(-1) : 0;
    if (is_one_list && self.stride(-1) > 1 && self.is_non_overlapping_and_dense() &&
        positions <= kMostPositions && self.numel() >= kLeastSamples * positions) {
      at::DimVector sample(self.sizes());
      for (int64_t dim = 0; dim < self.dim(); ++dim) {
        sample[dim] = self.stride(dim) < positions ? sample[dim] : 1;
      }
      features_ = at::detail::empty_strided_cpu(sample, self.strides(), at::kInt);
    } else {
      features_ = at::detail::empty_cpu(state_shape_, at::kInt);
    }
    TORCH_CHECK(features_.numel() <= INT32_MAX, "_fitted_curve: the state has too many elements");
    std::iota(features_.data_ptr<int32_t>(), features_.data_ptr<int32_t>() + features_.numel(), 0);
  }

  void fill_table() {
    number_features();
    memory_ = find_table(arguments_.slice(kLambda, kEntryCount), features_, parameters_);
  }

  at::ArrayRef<c10::IValue> arguments_;
  at::DimVector state_shape_;
  ScalarType result_dtype_, compute_;
  LayerParameters parameters_ = {};
  // Each feature's column in the table. Broadcasting this tensor tells each element where to look.
  Tensor features_;
  std::shared_ptr<c10::DataPtr> memory_;
};

void layer_cpu(const c10::OperatorHandle& op, c10::Stack* stack) {
  LayerCall call("_fitted_curve", torch::jit::last(*stack, kLayerArity),
                 op.schema().arguments().data());
  Tensor result = call.result();
  torch::jit::drop(*stack, kLayerArity);
  torch::jit::push(*stack, std::move(result));
}

// Its arguments are the gradient, those of _fitted_curve, and the mask.
void layer_backward_cpu(const c10::OperatorHandle& op, c10::Stack* stack) {
  constexpr char kName[] = "_fitted_curve_backward";
  const auto all = torch::jit::last(*stack, kLayerArity + 2), arguments = all.slice(1, kLayerArity);
  const Tensor &grad = all.front().toTensor(), &self = arguments[kInput].toTensor();
  const auto mask = all.back().to<std::array<bool, 2>>();
  LayerCall call(kName, arguments, op.schema().arguments().data() + 1);
  check_curve(kName, self, {{"grad", grad}});
  const Tensor gradients[] = {
      empty_self_gradient(kName, self, mask[0]),
      empty_parameter_gradient(kName, arguments[kLambda].toTensor(), mask[1])};
  call.write_gradients(grad, gradients);
  torch::jit::drop(*stack, kLayerArity + 2);
  torch::jit::push(*stack, gradients[0], gradients[1]);
}

}  // namespace layer_file

void define_layer(torch::Library& m) {
  using namespace layer_file;
  using torch::CppFunction;
  const FusedBackward fused("_fitted_curve_backward", 2);
  define(m, c10::str("_fitted_curve(", kLayerArguments, ") -> Tensor"));
  m.impl("_fitted_curve", on_cpu(CppFunction::makeFromBoxedFunction<layer_cpu>()));
  Derivatives derivatives = fused.derivatives("LayerBackward", kLayerArity);
  for (std::vector<int>& reads : derivatives.reads) {  // The forward call has checked these.
    std::erase_if(reads,
                  [](int i) { return i == kVersion || i == kStoredKind || i == kOffsetRest; });
  }
  m.impl("_fitted_curve", differentiable(std::move(derivatives)));

  define(m, c10::str("_fitted_curve_backward(Tensor grad, ", kLayerArguments,
                     ", bool[2] output_mask) -> (Tensor, Tensor)"));
  m.impl("_fitted_curve_backward",
         on_cpu(CppFunction::makeFromBoxedFunction<layer_backward_cpu>()));
  m.impl("_fitted_curve_backward", differentiable());
}

}  // namespace myops

// _layer: all that nn.BoxCox and nn.YeoJohnson compute, in either direction. One kernel turns the
// state into a table of constants, and a second evaluates the elements.
#include "layer/parameters.h"

#include <ATen/Dispatch.h>

#include "autograd/fused_backward.h"
#include "constants.h"
#include "ops/support/curve.h"

namespace myops {
namespace layer_file {

const KernelRef kLayerKernel("layer");
const KernelRef kLayerBackwardKernel("layer_backward");

// Exported programs hold this operator, so its signature and meaning are a stored format.
constexpr char kLayerArguments[] =
    "Tensor self, Tensor lambda1, Tensor offset, Tensor scale, Tensor lambda2, Tensor floor, "
    "Tensor mean, Tensor std, Tensor low, Tensor high, Tensor span, Tensor has_tails, "
    "Tensor nonnegative, Tensor damping, int kind, bool standardize, int direction, float? nan, "
    "ScalarType? dtype";
enum { kInput, kLambda, kOffset, kTensorCount = 14 };
enum { kKind = kTensorCount, kStandardize, kDirection, kNan, kResultDtype, kLayerArity };

double greatest_of(ScalarType dtype) {
  return AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, dtype, "_layer", [] {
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
    TORCH_CHECK((kind == 0 || kind == 1) && (direction == 0 || direction == 1), op,
                ": kind and direction must be 0 or 1");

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
    parameters_.is_double = compute_ == at::kDouble;
    parameters_.missing = arguments[kNan].toOptional<double>().value_or(NAN);
    parameters_.greatest = greatest_of(result_dtype_);
  }

  Tensor result() {
    // An output that is not standardized takes the exact formula, so that it matches the box_cox or
    // yeo_johnson operator to the last bit.
    parameters_.is_quick = !parameters_.is_double && arguments_[kStandardize].toBool();
    const int rows = parameters_.kind == Kind::BoxCox ? row::kBoxCoxCount : row::kValueCount;
    Plan plan({tensor(kInput), find_table(rows)}, result_dtype_);
    plan.run(task(kLayerKernel));
    return std::move(plan).result();
  }

  void write_gradients(const Tensor& grad, at::TensorList gradients) {
    parameters_.is_quick = !parameters_.is_double;
    Plan({tensor(kInput), find_table(row::kCount), grad}, gradients)
        .run(task(kLayerBackwardKernel));
  }

 private:
  const Tensor& tensor(int index) const { return arguments_[index].toTensor(); }

  Task task(const KernelRef& kernel) const {
    return {kernel, compute_, /*grain=*/16384, &parameters_};
  }

  // The shape to which the table broadcasts the state. For [batch, channels, time] with a short
  // time, a column for each position in a sample spares the kernel from copying columns.
  at::IntArrayRef table_shape() const {
    const Tensor& self = tensor(kInput);
    const at::IntArrayRef sample = self.sizes().slice(self.dim() - state_shape_.size());
    const int64_t positions = c10::multiply_integers(sample);
    constexpr int64_t kMostPositions = 1024, kLeastSamples = 128;
    const bool pays = positions <= kMostPositions && self.numel() >= kLeastSamples * positions;
    const bool has_many_features = c10::multiply_integers(state_shape_) > 1;
    return pays && has_many_features && self.is_contiguous() ? sample : state_shape_;
  }

  // Finds or fills a table with `rows` rows, and returns each feature's column in it.
  const Tensor& find_table(int rows) {
    parameters_.table.rows = rows;
    const auto state = arguments_.slice(kLambda, kTensorCount - kLambda);
    constants_ = LayerConstants::of(state, table_shape(), parameters_);
    parameters_.table = constants_->table();
    return constants_->features();
  }

  at::ArrayRef<c10::IValue> arguments_;
  at::DimVector state_shape_;
  ScalarType result_dtype_, compute_;
  LayerParameters parameters_ = {};
  std::shared_ptr<const LayerConstants> constants_;
};

void layer_cpu(const c10::OperatorHandle& op, c10::Stack* stack) {
  LayerCall call("_layer", torch::jit::last(*stack, kLayerArity), op.schema().arguments().data());
  Tensor result = call.result();
  torch::jit::drop(*stack, kLayerArity);
  torch::jit::push(*stack, std::move(result));
}

// Its arguments are the gradient, those of _layer, and the mask.
void layer_backward_cpu(const c10::OperatorHandle& op, c10::Stack* stack) {
  constexpr char kName[] = "_layer_backward";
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
  const FusedBackward fused("_layer_backward", 2);
  define(m, "_layer", c10::str("(", kLayerArguments, ") -> Tensor"));
  m.impl("_layer", on_cpu(CppFunction::makeFromBoxedFunction<layer_cpu>()));
  m.impl("_layer", differentiable(fused.derivatives("LayerBackward", kLayerArity)));

  define(m, "_layer_backward",
         c10::str("(Tensor grad, ", kLayerArguments, ", bool[2] output_mask) -> (Tensor, Tensor)"));
  m.impl("_layer_backward", on_cpu(CppFunction::makeFromBoxedFunction<layer_backward_cpu>()));
  m.impl("_layer_backward", differentiable());
}

}  // namespace myops

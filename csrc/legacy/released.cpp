// The operators that only the exported programs of earlier releases call. Each converts its
// arguments, and calls today's operator.
#include <ATen/EmptyTensor.h>
#include <ATen/ops/broadcast_tensors.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

#include "ops/support/common.h"
#include "power/fit/knots.h"
#include "power/fit/limits.h"

namespace myops {
namespace released_file {

constexpr char kSharedArguments[] =
    "Tensor self, Tensor lambda1, Tensor offset, Tensor scale, Tensor lambda2, Tensor floor, "
    "Tensor mean, Tensor std, Tensor low, Tensor high, Tensor span, ";
constexpr char kVersion2[] =
    "Tensor nonnegative, bool yeo_johnson, bool inverse, bool tails, float? nan";
constexpr char kVersion3[] =
    "Tensor has_tails, Tensor nonnegative, Tensor damping, int kind, bool standardize, "
    "int direction, float? nan, ScalarType? dtype";
constexpr char kVersion4[] =
    "Tensor has_tails, Tensor nonnegative, Tensor damping, Tensor anchor, Tensor low_knot, "
    "Tensor high_knot, Tensor is_clipped, int kind, bool standardize, int direction, float? nan, "
    "ScalarType? dtype";

// Version 3 has only the entries that precede `anchor`, and keeps the anchor's sign in lambda2.
constexpr int kAnchor = entry::anchor, kLambda2 = entry::lambda2;

// Takes the stacked entries of version 3, and returns those of version 4 that give the same output
// for every input.
Tensor upgraded_state(const Tensor& stored, int64_t kind) {
  TORCH_CHECK(stored.dim() > 0 && stored.size(0) == kAnchor && is_float(stored.scalar_type()),
              "_upgraded_state: expected ", kAnchor, " floating entries");
  const Tensor given = stored.cpu().to(at::kDouble).reshape({kAnchor, -1});
  const Tensor result = at::detail::empty_cpu({kEntryCount, given.size(1)}, at::kDouble);
  const auto source = given.accessor<const double, 2>();
  auto target = result.accessor<double, 2>();
  const double greatest = fit::precision_for(stored.scalar_type() == at::kDouble).greatest;
  for (int64_t feature = 0; feature < given.size(1); ++feature) {
    std::array<double, kEntryCount> entries = {};
    for (int i = 0; i < kAnchor; ++i) {
      entries[i] = source[i][feature];
    }
    auto s = std::bit_cast<State<double>>(entries);
    if (Kind(kind) == Kind::YeoJohnson) {
      s.anchor = s.offset != 0 ? s.offset : std::copysign(s.scale - 1, s.lambda2);
      s.lambda2 = std::abs(s.lambda2);
    }
    if (s.has_tails > 0) {
      const fit::Interval knots = fit::Knots(Kind(kind), s, greatest).unlimited();
      s.low_knot = knots.low;
      s.high_knot = knots.high;
    }
    entries = std::bit_cast<decltype(entries)>(s);
    for (int i = 0; i < kEntryCount; ++i) {
      target[i][feature] = entries[i];
    }
  }
  at::DimVector shape(stored.sizes());
  shape[0] = kEntryCount;
  return result.view(shape).to(stored.scalar_type()).to(stored.device());
}

Arguments from_version_4(at::ArrayRef<c10::IValue> stored) {
  constexpr int kDirection = 1 + kEntryCount + 2;
  const c10::IValue none, tails = int64_t(Tails::Logarithmic), cuts_at_zero = true;
  Arguments arguments = stored.vec();
  arguments.insert(arguments.begin() + kDirection, {tails, cuts_at_zero, none, none, none});
  return arguments;
}

Arguments from_version_3(at::ArrayRef<c10::IValue> stored) {
  static const auto upgrade = find_op<decltype(upgraded_state)>("_upgraded_state");
  Tensors entries;
  for (const c10::IValue& entry : stored.slice(1, kAnchor)) {
    entries.push_back(entry.toTensor().detach());
  }
  const auto options = stored.slice(1 + kAnchor);
  const Tensors state =
      upgrade.call(at::stack(at::broadcast_tensors(entries)), options[0].toInt()).unbind();
  // The unchanged entries are passed as they came, so that they keep their gradients.
  Arguments arguments = stored.slice(0, 1 + kAnchor).vec();
  arguments[1 + kLambda2] = state[kLambda2];
  arguments.insert(arguments.end(), state.begin() + kAnchor, state.end());
  arguments.insert(arguments.end(), options.begin(), options.end());
  return from_version_4(arguments);
}

Arguments from_version_2(at::ArrayRef<c10::IValue> stored) {
  enum { kData, kLambda1, kSpan = 10, kNonnegative, kIsYeoJohnson, kIsInverse, kTails, kMissing };
  Arguments arguments = {stored[kData], stored[kLambda1]};
  const auto at_least_float32 = [&](int i) {
    const Tensor& buffer = stored[i].toTensor();
    return buffer.to(c10::promoteTypes(buffer.scalar_type(), at::kFloat));
  };
  for (int i = kLambda1 + 1; i <= kSpan; ++i) {
    arguments.emplace_back(at_least_float32(i));
  }
  // In version 2, a span of 0 meant that a feature had no tails.
  const Tensor span = at_least_float32(kSpan);
  arguments.emplace_back(stored[kTails].toBool() ? span.gt(0) : at::zeros_like(span));
  arguments.emplace_back(at_least_float32(kNonnegative));
  arguments.emplace_back(at::ones_like(span));  // no damping
  arguments.emplace_back(int64_t(stored[kIsYeoJohnson].toBool()));
  arguments.emplace_back(/*standardize=*/true);
  arguments.emplace_back(int64_t(stored[kIsInverse].toBool()));
  arguments.push_back(stored[kMissing]);
  const Tensor &data = stored[kData].toTensor(), &lambda1 = stored[kLambda1].toTensor();
  arguments.emplace_back(data.is_floating_point() ? data.scalar_type() : lambda1.scalar_type());
  return from_version_3(arguments);
}

// Translates the layer's arguments on the stack, and calls _fitted_curve or its backward. A
// backward operator has one more argument on either side of them.
template <Arguments (*Translate)(at::ArrayRef<c10::IValue>)>
void call_fitted_curve(const c10::OperatorHandle& op, c10::Stack* stack) {
  const int extra = op.schema().name().ends_with("_backward");
  const int64_t count = op.schema().arguments().size() - 2 * extra;
  const auto end = stack->end() - extra;
  const Arguments arguments = Translate(at::ArrayRef(&*(end - count), count));
  stack->insert(stack->erase(end - count, end), arguments.begin(), arguments.end());
  const char* name = extra ? "myops::_fitted_curve_backward" : "myops::_fitted_curve";
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(stack);
}

Tensor fit_windows_3(const Tensor& self, int64_t dim, int64_t kind, double low, double high) {
  static const auto fit =
      find_op<Tensor(const Tensor&, int64_t, int64_t, double, double, bool, int64_t)>(
          "_window_states");
  Tensors entries =
      fit.call(self, dim, kind, low, high, /*nonnegative=*/true, /*rules=*/0).unbind();
  entries[kLambda2] = at::where(entries[kAnchor].lt(0), entries[kLambda2].neg(), entries[kLambda2]);
  return at::stack(at::TensorList(entries).slice(0, kAnchor));
}

void with_unused_flag(at::TensorList self, at::TensorList end, at::TensorList weight,
                      const std::optional<Tensor>& seed, bool) {
  using List = at::TensorList;
  static const auto op =
      find_op<void(List, List, List, const std::optional<Tensor>&)>("_lerp_pairs_");
  op.call(self, end, weight, seed);
}

template <auto Translate>
void define_with_backward(torch::Library& m, const std::string& name, const char* own_arguments) {
  const std::string arguments = c10::str(kSharedArguments, own_arguments);
  define(m, name + "(" + arguments + ") -> Tensor");
  define(m, name + "_backward(Tensor grad, " + arguments +
                ", bool[2] output_mask) -> (Tensor, Tensor)");
  for (const std::string& each : {name, name + "_backward"}) {
    for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd,
                           c10::DispatchKey::FuncTorchBatchedDecomposition}) {
      m.impl(each.c_str(), key,
             torch::CppFunction::makeFromBoxedFunction<call_fitted_curve<Translate>>());
    }
  }
}

}  // namespace released_file

void define_released(torch::Library& m) {
  using namespace released_file;
  define(m, "_upgraded_state(Tensor stored, int kind) -> Tensor", {at::Tag::cudagraph_unsafe});
  m.impl("_upgraded_state", c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(upgraded_state));
  m.impl("_upgraded_state", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
  define_with_backward<from_version_2>(m, "_power_layer", kVersion2);
  define_with_backward<from_version_3>(m, "_layer", kVersion3);
  define_with_backward<from_version_4>(m, "_scaler", kVersion4);
  for (const std::string name : {"_foreach_lerp_", "_foreach_lerp_whole_"}) {
    define(
        m,
        name +
            "(Tensor(a!)[] self, Tensor[] end, Tensor[] weight, Tensor? seed, bool single) -> ()");
    for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd, c10::DispatchKey::Conjugate,
                           c10::DispatchKey::Negative}) {
      m.impl(name.c_str(), key, with_unused_flag);
    }
  }
  define_composite(m,
                   "_fit_windows(Tensor self, int dim, int kind, float low, float high) -> Tensor",
                   fit_windows_3);
}

}  // namespace myops

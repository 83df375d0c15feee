// The kernels that evaluate a layer, its inverse and their gradients, from its table of constants.
#include <cmath>

#include "columns.h"
#include "curve.h"
#include "strays.h"

namespace myops {
namespace {

enum { kSelf, kFeature, kOut };
enum { kGrad = kOut, kGradSelf, kGradLambda };

// Calls second(lanes, curve, first(lanes, curve)) for each vector. A whole run goes through the
// first before the second, which keeps the chains of dependent operations short enough to overlap.
// end_block() is called while the block's outputs can still be written.
template <Kind K, class V, class First, class Second>
void for_each_curve(
    const Loop& loop, First first, Second second, c10::function_ref<void()> end_block = [] {}) {
  using Curve = LayerCurve<K, V, Columns<V>>;
  RunColumns<V> run_columns(loop, loop.operands[kFeature], row::count_for(K));
  const Dtypes dtypes = {loop.compute, ScalarType::Int};
  for_each_block(loop, dtypes, V::kSize, [&](const Pointers& given, int64_t count) {
    // The stores cannot alias these local copies, so they stay in registers.
    const Pointers arrays = given;
    const Second finish = second;
    std::invoke_result_t<First, Lanes<V>, Curve> begun[kLayerRun / V::kSize];
    for (int64_t start = 0; start < count; start += kLayerRun) {
      const int64_t length = std::min(kLayerRun, count - start);
      const auto* features = reinterpret_cast<const int32_t*>(arrays[kFeature]) + start;
      const Columns<V> columns = run_columns.of(features, length);
      for (int64_t i = 0, j = 0; i < length; i += V::kSize, ++j) {
        begun[j] = first(Lanes<V>(loop, arrays, start + i), Curve(columns.from(i)));
      }
      for (int64_t i = 0, j = 0; i < length; i += V::kSize, ++j) {
        finish(Lanes<V>(loop, arrays, start + i), Curve(columns.from(i)), begun[j]);
      }
    }
    end_block();
  });
}

// Which formula of LayerCurve computes the middle.
enum class Formula { Exact, Quick };

template <Formula F, class Curve, class V>
MYOPS_INLINE auto log_at(const Curve& curve, V d) {
  if constexpr (F == Formula::Quick) {
    return curve.quick_log(d);
  } else {
    return curve.exact_log(d);
  }
}

template <Formula F>
constexpr auto kLogAtInput = [](auto lanes, auto curve) MYOPS_INLINE_LAMBDA {
  return log_at<F>(curve, lanes[kSelf] - curve.offset());
};

template <Formula F>
constexpr auto kRoot = [](auto lanes, auto curve) MYOPS_INLINE_LAMBDA {
  using Inverse = std::conditional_t<F == Formula::Quick, QuickInvBoxCox, InvBoxCox>;
  return curve.template root<Inverse>(lanes[kSelf]);
};

template <Kind K, class V, Formula F>
void forward(const Loop& loop, typename V::Scalar missing) {
  const bool fills_missing = !std::isnan(missing);
  Strays<K, V> strays;
  const auto finish = [=, &strays](Lanes<V> lanes, auto curve, auto log) MYOPS_INLINE_LAMBDA {
    V x = lanes.parameter(kSelf), d = x - curve.offset(), y;
    if constexpr (F == Formula::Exact) {
      y = curve.output(d, log);
    } else {
      y = curve.quick_middle(d, log);
    }
    lanes.store(kOut, fills_missing ? where(x == x, y, V(missing)) : y);
    if (F == Formula::Quick && any(curve.is_unusual(d))) [[unlikely]] {
      strays.correct(curve, lanes.address(kSelf), lanes.address(kOut));
    }
  };
  for_each_curve<K, V>(loop, kLogAtInput<F>, finish, [&] { strays.write(); });
}

template <Kind K, class V, Formula F>
void inverse(const Loop& loop, typename V::Scalar greatest) {
  for_each_curve<K, V>(loop, kRoot<F>,
                       [=](Lanes<V> lanes, auto curve, auto root) MYOPS_INLINE_LAMBDA {
                         lanes.store(kOut, curve.within_domain(root.d + curve.offset(), greatest));
                       });
}

// No gradient passes through the lanes that are `flat`.
template <class V>
MYOPS_INLINE void emit_gradients(Lanes<V> lanes, typename V::Mask flat, Slopes<V> slopes) {
  V grad = where(flat, V(0), lanes[kGrad]);
  lanes.emit(kGradSelf, chain(grad, slopes.by_input));
  lanes.emit(kGradLambda, chain(grad, slopes.by_lambda));
}

template <Kind K, class V, Formula F>
void forward_gradients(const Loop& loop, double missing) {
  const typename V::Signed fills_missing = std::isnan(missing) ? 0 : -1;
  for_each_curve<K, V>(
      loop, kLogAtInput<F>, [=](Lanes<V> lanes, auto curve, auto log) MYOPS_INLINE_LAMBDA {
        V x = lanes.parameter(kSelf);
        emit_gradients(lanes, (x != x) & fills_missing, curve.slopes(x - curve.offset(), log));
      });
}

// By the implicit function theorem, dx/dy = 1 / (dy/dx) and dx/dlambda = -(dy/dlambda) / (dy/dx),
// with the forward slopes taken at the x that the inverse gives.
template <Kind K, class V, Formula F>
void inverse_gradients(const Loop& loop, typename V::Scalar greatest) {
  for_each_curve<K, V>(
      loop, kRoot<F>, [=](Lanes<V> lanes, auto curve, auto root) MYOPS_INLINE_LAMBDA {
        V x = root.d + curve.offset(), kept = curve.within_domain(x, greatest);
        auto [by_input, by_lambda] = curve.slopes(root.d, log_at<F>(curve, root.d));
        auto flat = root.is_flat | (kept < x) | (kept > x) | (abs(x) == FormatOf<V>::kInf);
        V by_output = 1 / by_input;
        emit_gradients(lanes, flat, {by_output, -by_lambda * by_output});
      });
}

using Floats = Vec<float, kWays>;
using Doubles = Vec<double, kWays>;

constexpr Formula kQuickIfPossible = isa::kHasFma ? Formula::Quick : Formula::Exact;

template <Kind K, class V, Formula F>
void values(const Loop& loop, const LayerParameters& given) {
  if (given.direction == Direction::Inverse) {
    inverse<K, V, F>(loop, std::min<double>(given.greatest, FormatOf<V>::max()));
  } else {
    forward<K, V, F>(loop, given.missing);
  }
}

template <Kind K>
void values(const Loop& loop, const LayerParameters& given) {
  if (given.is_double) {
    values<K, Doubles, Formula::Exact>(loop, given);
  } else if (given.is_quick) {
    // This formula has so few live values that every instruction set has room for Vec<float, 4>.
    values<K, Vec<float, 4>, kQuickIfPossible>(loop, given);
  } else {
    values<K, Floats, Formula::Exact>(loop, given);
  }
}

template <Kind K, class V, Formula F>
void gradients(const Loop& loop, const LayerParameters& given) {
  if (given.direction == Direction::Inverse) {
    inverse_gradients<K, V, F>(loop, std::min<double>(given.greatest, FormatOf<V>::max()));
  } else {
    forward_gradients<K, V, F>(loop, given.missing);
  }
}

template <Kind K>
void gradients(const Loop& loop, const LayerParameters& given) {
  if (given.is_double) {
    gradients<K, Doubles, Formula::Exact>(loop, given);
  } else {
    gradients<K, Floats, kQuickIfPossible>(loop, given);
  }
}

}  // namespace

MYOPS_KERNEL(layer) {
  const auto& given = parameters_of<LayerParameters>(loop);
  given.kind == Kind::BoxCox ? values<Kind::BoxCox>(loop, given)
                             : values<Kind::YeoJohnson>(loop, given);
}

MYOPS_KERNEL(layer_backward) {
  const auto& given = parameters_of<LayerParameters>(loop);
  given.kind == Kind::BoxCox ? gradients<Kind::BoxCox>(loop, given)
                             : gradients<Kind::YeoJohnson>(loop, given);
}

}  // namespace myops

// The kernels that evaluate a layer, its inverse and their gradients, from its table of constants.
#include "curve.h"

#include <cmath>

#include "cpu/loops/vectors.h"

namespace myops {
namespace {

enum { kSelf, kFeature, kOut };
enum { kGrad = kOut, kGradSelf, kGradLambda };

// Adjacent columns of a table, from which a vector of elements reads its constants.
template <class V>
struct Columns {
  const char* first;
  int64_t pitch;

  MYOPS_INLINE V operator[](int row) const { return V::load_cached(first + row * pitch, 0); }

  MYOPS_INLINE Columns from(int64_t column) const {
    return {first + column * sizeof(typename V::Scalar), pitch};
  }
};

// Gives each run of elements a table with one column for each element. That is a part of the
// layer's own table if the run's features are consecutive, and otherwise a copy.
template <class V>
class RunColumns {
 public:
  RunColumns(const Loop& loop, int rows)
      : table_(parameters_of<LayerParameters>(loop).table), rows_(rows) {
    const int64_t* strides = loop.operands[kFeature].strides;
    const bool rows_are_alike = std::count(strides + 1, strides + loop.ndim, 0) == loop.ndim - 1;
    const bool rows_are_whole = loop.ndim == 1 || loop.sizes[0] == table_.features;
    is_in_order_ =
        table_.features == 1 || (strides[0] == sizeof(int32_t) && rows_are_alike && rows_are_whole);
  }

  Columns<V> of(const int32_t* features, int64_t count) {
    if (is_in_order_ || are_consecutive(features, count)) {
      return Columns<V>{table_.data, table_.pitch}.from(features[0]);
    }
    if (count > copied_count_ || !std::equal(features, features + count, copied_features_)) {
      copy_columns(features, count);
    }
    return {reinterpret_cast<const char*>(copies_), sizeof(copies_[0])};
  }

 private:
  using T = typename V::Scalar;
  using Register = Vec<T, 1>;

  // The loop pads its last vector with this feature.
  static constexpr uint32_t kPadding = -1;

  // The least of one register's features that is at least `bound`, or else kPadding.
  MYOPS_INLINE static uint32_t least_from(uint32_t bound, const int32_t* features) {
    uint32_t least = kPadding;
    for (int lane = 0; lane < Register::kSize; ++lane) {
      const uint32_t feature = features[lane];
      least = std::min(least, feature < bound ? kPadding : feature);
    }
    return least;
  }

  static bool are_consecutive(const int32_t* features, int64_t count) {
    return features[count - 1] - features[0] == count - 1 &&
           std::adjacent_find(features, features + count, std::greater_equal()) == features + count;
  }

  // The features of one register lie close together in the usual layouts. So its constants come
  // from a shuffle of adjacent columns, and rarely from more than two.
  [[gnu::noinline]] void copy_columns(const int32_t* features, int64_t count) {
    using Mask = typename Register::Mask;
    using Adjacent = T[Register::kTableSize];
    const int64_t rows = rows_, pitch = table_.pitch;
    for (int64_t i = 0; i < count; i += Register::kSize) {
      Mask lanes = Mask::by_lane([&](int lane) { return features[i + lane]; });
      const uint32_t least = least_from(0, features + i);
      for (uint32_t first = least; first != kPadding;
           first = least_from(first + Register::kTableSize, features + i)) {
        const char* source = table_.data + first * sizeof(T);
        Mask index = lanes - first, is_done = index < 0;
        const bool keeps_some = first != least;
        for (int row = 0; row < rows; ++row) {
          char* target = reinterpret_cast<char*>(copies_[row]);
          const auto& adjacent = *reinterpret_cast<const Adjacent*>(source + row * pitch);
          Register constants = Register::lookup(adjacent, index.bits());
          if (keeps_some) {
            constants = where(is_done, Register::load_cached(target, i), constants);
          }
          constants.store_cached(target, i);
        }
      }
    }
    std::copy_n(features, count, copied_features_);
    copied_count_ = count;
  }

  const LayerTable& table_;
  int rows_;
  // Whether the elements go through all the features in turn, as the table's own columns do.
  bool is_in_order_;
  int64_t copied_count_ = 0;
  int32_t copied_features_[kLayerRun];
  alignas(64) T copies_[row::kCount][kLayerRun + 64 / sizeof(T)];
};

// Calls second(lanes, curve, first(lanes, curve)) for each vector. A whole run goes through the
// first before the second, which keeps the chains of dependent operations short enough to overlap.
template <Kind K, class V, class First, class Second>
void for_each_curve(const Loop& loop, First first, Second second) {
  using Curve = LayerCurve<K, V, Columns<V>>;
  RunColumns<V> run_columns(loop, row::count_for(K));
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
  for_each_curve<K, V>(loop, kLogAtInput<F>,
                       [=](Lanes<V> lanes, auto curve, auto log) MYOPS_INLINE_LAMBDA {
                         V x = lanes.parameter(kSelf);
                         V y = curve.output(x - curve.offset(), log);
                         lanes.store(kOut, fills_missing ? where(x == x, y, V(missing)) : y);
                       });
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

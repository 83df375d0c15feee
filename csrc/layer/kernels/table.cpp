// Fills a layer's table from its state.
#include "cpu/loops/vectors.h"
#include "layer/parameters.h"
#include "math/quick_box_cox.h"
#include "pieces.h"

namespace myops {
namespace {

enum { kFeature, kLambda, kOffset, kScale, kLambda2, kFloor, kMean, kStd, kLow, kHigh, kSpan };
enum { kHasTails = kSpan + 1, kNonnegative, kDamping };

using V = Vec<double, 4>;

V value_of(V number) {
  return number;
}

V value_of(const Dual<V>& number) {
  return number.value;
}

// Returns the power, or a tiny one in place of 0, so that the quick formula can divide by it.
template <class N>
V nonzero_power(const Piece<N>& piece) {
  V power = value_of(piece.power);
  return where(abs(power) < kLeastQuickLambda<float>, V(kLeastQuickLambda<float>), power);
}

// The inputs d from low to high.
struct Interval {
  V low, high;

  Interval within(V least, V greatest) const { return {max(least, low), min(greatest, high)}; }
};

// Where the quick formula holds for one piece, in float32.
template <class N>
Interval quick_interval(const Piece<N>& piece, V floor) {
  V origin = value_of(piece.origin), scale = value_of(piece.scale), shift = value_of(piece.shift);
  // Both log2 t and its product with the power must stay far from the ends of the exponent's range.
  constexpr double kGreatestLog = 50 * std::numbers::ln2;
  V greatest_log = kGreatestLog / max(V(1), abs(value_of(piece.power)));
  V least = max(floor, inv_box_cox(-greatest_log, V(0), shift));
  V greatest = inv_box_cox(greatest_log, V(0), shift);
  // Where t is much less than the shift, the formula's estimate of its rounding error is too rough.
  least = max(abs(shift) / 16 - shift, least);

  constexpr double kGreatestConstant = 0x1p100;
  auto holds = (least < greatest) & (abs(scale) < kGreatestConstant) &
               (abs(scale) > 1 / kGreatestConstant) &
               (abs(value_of(piece.gain) / nonzero_power(piece)) < kGreatestConstant);
  V one_end = origin + scale * least, other_end = origin + scale * greatest;
  return {where(holds, min(one_end, other_end), Format<double>::kInf),
          where(holds, max(one_end, other_end), -Format<double>::kInf)};
}

// The same for the whole middle. If the intervals of Yeo-Johnson's pieces do not meet, this is that
// of the anchor's side, where the data lies.
template <class N>
Interval quick_interval(Kind kind, const Middle<N>& middle, V::Mask anchor_is_negative) {
  Interval positive = quick_interval(middle.positive, value_of(middle.floor));
  if (kind == Kind::BoxCox) {
    return positive;
  }
  Interval negative = quick_interval(middle.negative, value_of(middle.floor));
  V zero = value_of(middle.zero);
  auto apart = (positive.low > zero) | (negative.high < zero);
  return {where(apart & ~anchor_is_negative, max(zero, positive.low), negative.low),
          where(apart & anchor_is_negative, min(zero, negative.high), positive.high)};
}

// Writes the columns of one vector of features, in the dtype T.
template <class T>
class Columns {
 public:
  Columns(const LayerParameters& given, const int32_t* features)
      : table_(given.table),
        features_(features),
        // The loop pads its last vector with the feature -1.
        count_(std::find(features, features + V::kSize, -1) - features),
        is_quick_(given.is_quick) {}

  [[gnu::noinline]] void write(int row, const V& values) const {
    const auto lanes = std::bit_cast<std::array<double, V::kSize>>(values);
    T* target = reinterpret_cast<T*>(table_.data + row * table_.pitch);
    // The features ascend, but may skip some where a thread has only a part of each row.
    if (features_[count_ - 1] - features_[0] == count_ - 1) {
      std::copy_n(lanes.begin(), count_, target + features_[0]);
    } else {
      for (int lane = 0; lane < count_; ++lane) {
        target[features_[lane]] = lanes[lane];
      }
    }
  }

  template <class N>
  void write_piece(int first, const Piece<N>& piece, V power_error) const {
    V power = value_of(piece.power);
    write(first + row::piece::kOrigin, value_of(piece.origin));
    write(first + row::piece::kScale, value_of(piece.scale));
    write(first + row::piece::kShift, value_of(piece.shift));
    write(first + row::piece::kPower, is_quick_ ? nonzero_power(piece) : power);
    write(first + row::piece::kPowerLo, power - rounded(power) + power_error);
    write(first + row::piece::kGain, finite(value_of(piece.gain)));
    write(first + row::piece::kLevel, finite(value_of(piece.level)));
    write(first + row::piece::kSlope, 1 / value_of(piece.scale));
    write(first + row::piece::kGainOverPower, value_of(piece.gain) / nonzero_power(piece));
  }

  // A feature without tails gets knots at infinity, which no element passes.
  template <class N>
  void write_tail(int first, const Tail<N>& tail, V::Mask has_tails, Side side) const {
    V infinity = int(side) * Format<double>::kInf;
    write(first + row::tail::kKnot, where(has_tails, value_of(tail.knot), infinity));
    write(first + row::tail::kLevel, where(has_tails, value_of(tail.level), infinity));
    write(first + row::tail::kWidth, where(has_tails, value_of(tail.width), 1));
  }

  void write_rates(int first, const Piece<Dual<V>>& piece) const {
    write_rate(first + row::piece_rate::kPower, piece.power.rate);
    write_rate(first + row::piece_rate::kGain, piece.gain.rate);
    write_rate(first + row::piece_rate::kLevel, piece.level.rate);
  }

  void write_rates(int first, const Tail<Dual<V>>& tail) const {
    write_rate(first + row::tail_rate::kKnot, tail.knot.rate / tail.width.value);
    write_rate(first + row::tail_rate::kLevel, tail.level.rate);
    write_rate(first + row::tail_rate::kWidth, tail.width.rate / tail.width.value);
  }

 private:
  // A rate overflows only where its constant is at the end of the format, and so cannot move.
  void write_rate(int row, V rate) const {
    write(row, where(abs(rate) < Format<T>::max(), rate, 0));
  }

  static V finite(V values) { return clamp(values, -Format<T>::max(), Format<T>::max()); }

  static V rounded(V values) {
    auto lanes = std::bit_cast<std::array<double, V::kSize>>(values);
    std::ranges::transform(lanes, lanes.begin(), [](double lane) { return T(lane); });
    return std::bit_cast<V>(lanes);
  }

  const LayerTable& table_;
  const int32_t* features_;
  int64_t count_;
  bool is_quick_;
};

template <class T, class N>
void write_values(const Columns<T>& columns, Lanes<V> state, const Pieces<N>& pieces, Kind kind) {
  const auto has_tails = state.parameter(kHasTails) > 0;
  V least = where(state.parameter(kNonnegative) > 0, V(0), -Format<T>::max());
  columns.write(row::kOffset, state.parameter(kOffset));
  columns.write(row::kFloor, state.parameter(kFloor));
  columns.write(row::kHeight, value_of(pieces.height));
  columns.write(row::kLeastInverse, where(has_tails, least, -Format<double>::kInf));
  columns.write_tail(row::kBelow, pieces.below, has_tails, kBelow);
  columns.write_tail(row::kAbove, pieces.above, has_tails, kAbove);
  columns.write_piece(row::kPositive, pieces.middle.positive, 0);
  const Interval quick =
      quick_interval(kind, pieces.middle, state.parameter(kLambda2) < 0)
          .within(where(has_tails, value_of(pieces.below.knot), -Format<T>::max()),
                  where(has_tails, value_of(pieces.above.knot), Format<T>::max()));
  columns.write(row::kQuickLow, quick.low);
  columns.write(row::kQuickHigh, quick.high);
  if (kind == Kind::YeoJohnson) {
    // An input of exactly 0 takes the piece on the anchor's side, as it did in the fit.
    V zero = value_of(pieces.middle.zero);
    V just_above = zero + max(V(Format<T>::min()), abs(zero) * Format<T>::epsilon());
    columns.write(row::kSplit, where(state.parameter(kLambda2) < 0, just_above, zero));
    columns.write(row::kZeroLevel, value_of(pieces.middle.zero_level));
    // The power 2 - lambda has a rounding error even in float64.
    columns.write_piece(row::kNegative, pieces.middle.negative,
                        two_sum(V(2), -state.parameter(kLambda)).lo);
  }
}

template <class N>
Pieces<N> pieces_at(N lambda1, Lanes<V> state, const LayerParameters& given) {
  const auto entry = [&](int operand) { return N(state.parameter(operand)); };
  const LayerState<N> entries = {lambda1,       entry(kOffset), entry(kScale), entry(kLambda2),
                                 entry(kFloor), entry(kMean),   entry(kStd),   entry(kLow),
                                 entry(kHigh),  entry(kSpan)};
  return pieces_of(given.kind, entries,
                   given.is_double ? Format<double>::max() : Format<float>::max());
}

template <class T>
void fill(const Columns<T>& columns, Lanes<V> state, const LayerParameters& given) {
  V lambda1 = state.parameter(kLambda);
  if (given.table.rows <= row::kValueCount) {
    return write_values(columns, state, pieces_at(lambda1, state, given), given.kind);
  }
  // The damping is the factor on lambda's gradient. Seeding the dual number with it, in place of 1,
  // multiplies every derivative by it.
  const auto pieces = pieces_at(Dual<V>(lambda1, state.parameter(kDamping)), state, given);
  write_values(columns, state, pieces, given.kind);
  columns.write_rates(row::kBelowRates, pieces.below);
  columns.write_rates(row::kAboveRates, pieces.above);
  columns.write_rates(row::kPositiveRates, pieces.middle.positive);
  columns.write_rates(row::kNegativeRates, pieces.middle.negative);
}

}  // namespace

MYOPS_KERNEL(layer_table) {
  const auto& given = parameters_of<LayerParameters>(loop);
  for_each_block(loop, {ScalarType::Int}, V::kSize, [&](const Pointers& arrays, int64_t count) {
    for (int64_t i = 0; i < count; i += V::kSize) {
      const int32_t* features = reinterpret_cast<const int32_t*>(arrays[kFeature]) + i;
      const Lanes<V> state(loop, arrays, i);
      if (given.is_double) {
        fill(Columns<double>(given, features), state, given);
      } else {
        fill(Columns<float>(given, features), state, given);
      }
    }
  });
}

}  // namespace myops

// Fills a layer's table from its state, in float64. torch_ops/_power/layer/curve.py computes
// the same constants in torch operations.
#include "power/layer/table.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "cpu/loops/vectors.h"
#include "math/quick_box_cox.h"

namespace myops {
namespace {

using V = Vec<double, kWays>;
static_assert(kFeatureGroup % V::kSize == 0);

constexpr double kInf = Format<double>::kInf;
// The middle saturates this far beyond the span, and a tail's logarithm is below 1455 even in
// float64. So with at most this height, every output fits float16.
constexpr double kHeadroom = 10000, kGreatestHeight = 32;

template <class Formula>
[[gnu::noinline]] auto at_point(V self, V power, V shift) {
  BoxCoxPoint<V> point = {self, power, shift, /*eps=*/0};
  return evaluate<Formula>(point, std::identity(), FastLog<V>::at(point));
}

// The inputs d from low to high.
struct Interval {
  V low, high;
};

struct Piece {
  V scale, shift, power, power_lo, gain, level;

  // The power, or a tiny one in place of 0, so that the quick formula can divide by it.
  V nonzero_power() const {
    return where(abs(power) < kLeastQuickLambda<float>, V(kLeastQuickLambda<float>), power);
  }

  V output(V d, V floor) const {
    return level + gain * at_point<BoxCox>(max(floor, d / scale), power, shift)[0];
  }

  // The change of d for each unit of output.
  V inverse_slope(V d, V floor) const {
    return scale / (gain * at_point<BoxCoxAndPartials>(max(floor, d / scale), power, shift)[1]);
  }

  // Where the quick formula holds in float32.
  Interval quick_interval(V floor) const {
    // Both log2 t and its product with the power must stay far from the ends of their range.
    V greatest_log = 50 / max(V(1), abs(power));
    Rounded whole(greatest_log);
    V greatest_t = Exp2<V>(whole, greatest_log - whole.value).minus(0);
    // Where t is much less than the shift, the formula's estimate of its rounding is too rough.
    V least = max(floor, max(abs(shift) / 16, 1 / greatest_t) - shift);
    V greatest = greatest_t - shift;

    constexpr double kGreatestConstant = 0x1p100;
    auto holds = (least < greatest) & (abs(scale) < kGreatestConstant) &
                 (abs(scale) > 1 / kGreatestConstant) &
                 (abs(gain / nonzero_power()) < kGreatestConstant);
    V one_end = scale * least, other_end = scale * greatest;
    return {where(holds, min(one_end, other_end), kInf),
            where(holds, max(one_end, other_end), -kInf)};
  }
};

// The state as a fit with those tails would have left it.
State<V> with_tails(State<V> s, Tails tails) {
  if (tails == Tails::None) {
    s.has_tails = 0;
  } else if (tails == Tails::Flat) {
    // A state that has not been fitted has no range.
    auto lacks_ends = (s.is_clipped == 0) & (s.low < s.high);
    auto is_constant = (s.std == kConstantSpread) & (s.span == kConstantSpan);
    V padding = where(is_constant, kConstantSpread * s.scale, 0);
    s.low_knot = where(lacks_ends, s.low + padding, s.low_knot);
    s.high_knot = where(lacks_ends, s.high - padding, s.high_knot);
    s.has_tails = where(lacks_ends, 1, s.has_tails);
    s.is_clipped = 1;
  }
  return s;
}

// Works out the columns of one vector of features, and writes them in the dtype T.
template <class T>
class Filler {
 public:
  Filler(const TableParameters& given, int64_t first)
      : layer_(given.layer), first_(first), state_(with_tails(load(given, first), layer_.tails)) {}

  void fill() {
    const State<V>& s = state_;
    // With t0 = 1 + |anchor|, Yeo-Johnson's curve is (yeo_johnson(x) - yeo_johnson(anchor)) /
    // t0^power. On the anchor's side of 0 that is Box-Cox of (1 + |x|) / t0, up to its sign.
    auto is_mirrored = s.anchor < 0;
    V side = where(is_mirrored, V(-1), 1);
    auto mirrored = two_sum(V(2), -s.lambda1);
    near_ = {side * s.scale,
             s.lambda2,
             where(is_mirrored, mirrored.hi, s.lambda1),
             where(is_mirrored, mirrored.lo, 0),
             finite(side / s.std),
             finite(-s.mean / s.std)};
    write_piece(row::kNear, near_);
    Interval quick = near_.quick_interval(s.floor);

    if (layer_.kind == Kind::YeoJohnson) {
      // The far piece joins the near one at x = 0, where that has t = 1 / t0.
      V distance = abs(s.anchor);
      auto [to_zero, by_t, by_power] = at_point<BoxCoxAndPartials>(distance, -near_.power, 1);
      V shrinkage = by_t * (1 + distance);  // t0^-power
      far_ = {-side,
              1,
              where(is_mirrored, s.lambda1, mirrored.hi),
              where(is_mirrored, 0, mirrored.lo),
              finite(-near_.gain * shrinkage),
              finite(near_.level - near_.gain * to_zero)};
      write_piece(row::kFar, far_);
      write(row::kFarGainRate, at_point<BoxCox>(distance, 0, 1)[0]);
      write(row::kFarLevelRate, finite(by_power / s.std));
      quick = joined_with_far_piece(quick);
    }

    auto has_tails = s.has_tails > 0;
    V greatest = Format<T>::max(), saturation = where(has_tails, s.span + kHeadroom, kInf);
    write(row::kOffset, s.offset);
    write(row::kFloor, s.floor);
    V height =
        layer_.tails == Tails::Tangent ? kGreatestHeight : min(V(kGreatestHeight), s.span / 4);
    write(row::kHeight, where(s.is_clipped > 0, 0, height));
    write(row::kSaturation, saturation);
    V least = layer_.cuts_at_zero ? where(s.nonnegative > 0, 0, -greatest) : -greatest;
    write(row::kLeastInverse, where(has_tails, least, -kInf));
    write(row::kDamping, s.damping);
    Interval levels = {middle_at(s.low_knot, &Piece::output),
                       middle_at(s.high_knot, &Piece::output)};
    auto saturates = (levels.low < -saturation) | (levels.high > saturation);
    write(row::kQuickLow,
          where(saturates, kInf, max(where(has_tails, s.low_knot, -greatest), quick.low)));
    write(row::kQuickHigh, min(where(has_tails, s.high_knot, greatest), quick.high));
    write_tail(row::kBelow, -1, s.low_knot, max(-saturation, levels.low), s.high);
    write_tail(row::kAbove, 1, s.high_knot, min(saturation, levels.high), s.low);
  }

 private:
  // The lanes beyond the last feature are NaN, which no formula takes to its slow path.
  static State<V> load(const TableParameters& given, int64_t first) {
    std::array<std::array<double, V::kSize>, kEntryCount> entries;
    const int64_t count = given.end - first;
    for (int i = 0; i < kEntryCount; ++i) {
      const T* values = static_cast<const T*>(given.state[i]) + first;
      for (int lane = 0; lane < V::kSize; ++lane) {
        entries[i][lane] = lane < count ? values[lane] : NAN;
      }
    }
    return std::bit_cast<State<V>>(entries);
  }

  static V finite(V values) { return clamp(values, -Format<T>::max(), Format<T>::max()); }

  // Extends the near piece's interval by the far one's, if they meet at x = 0.
  Interval joined_with_far_piece(Interval near) const {
    auto is_mirrored = state_.anchor < 0;
    V zero = -state_.offset;
    Interval far = far_.quick_interval(state_.floor);
    auto meet = ~((near.low > zero) | (near.high < zero)) & (far.low < far.high);
    return {where(is_mirrored, near.low, where(meet, far.low + zero, max(zero, near.low))),
            where(is_mirrored, where(meet, far.high + zero, min(zero, near.high)), near.high)};
  }

  // Calls a method of the piece that serves d.
  V middle_at(V d, V (Piece::*method)(V, V) const) const {
    if (layer_.kind == Kind::BoxCox) {
      return (near_.*method)(d, state_.floor);
    }
    V x = d + state_.offset;
    auto is_far = x * far_.scale > 0;
    const auto pick = [&](V Piece::* constant) {
      return where(is_far, far_.*constant, near_.*constant);
    };
    Piece piece = {pick(&Piece::scale), pick(&Piece::shift), pick(&Piece::power),
                   /*power_lo=*/0,      pick(&Piece::gain),  pick(&Piece::level)};
    return (piece.*method)(where(is_far, x, d), state_.floor);
  }

  // A feature without tails gets knots at infinity, which no element passes.
  void write_tail(int first, double side, V knot, V level, V far_end) const {
    auto has_tails = state_.has_tails > 0;
    V width;
    if (layer_.tails == Tails::Tangent) {
      width = kGreatestHeight * middle_at(knot, &Piece::inverse_slope);
      width = clamp(width, Format<T>::min(), Format<T>::max());
    } else {
      width = max(state_.high / 4 - state_.low / 4, side * (knot / 4 - far_end / 4));
    }
    write(first + row::tail::kKnot, where(has_tails, knot, side * kInf));
    write(first + row::tail::kLevel, where(has_tails, level, side * kInf));
    write(first + row::tail::kWidth, where(has_tails, width, 1));
  }

  void write_piece(int first, const Piece& piece) const {
    auto rounded = std::bit_cast<std::array<double, V::kSize>>(piece.power);
    std::ranges::transform(rounded, rounded.begin(), [](double lane) { return T(lane); });
    write(first + row::piece::kScale, piece.scale);
    write(first + row::piece::kShift, piece.shift);
    write(first + row::piece::kPower, layer_.is_quick ? piece.nonzero_power() : piece.power);
    write(first + row::piece::kPowerLo, piece.power - std::bit_cast<V>(rounded) + piece.power_lo);
    write(first + row::piece::kGain, piece.gain);
    write(first + row::piece::kLevel, piece.level);
    write(first + row::piece::kSlope, 1 / piece.scale);
    write(first + row::piece::kGainOverPower, piece.gain / piece.nonzero_power());
  }

  MYOPS_INLINE void write(int row, V values) const {
    T* target = reinterpret_cast<T*>(layer_.table.data + row * layer_.table.pitch) + first_;
    std::ranges::copy(std::bit_cast<std::array<double, V::kSize>>(values), target);
  }

  const LayerParameters& layer_;
  int64_t first_;
  State<V> state_;
  Piece near_, far_;
};

}  // namespace

MYOPS_KERNEL(layer_table) {
  const auto& given = parameters_of<TableParameters>(loop);
  for (int64_t first = given.begin; first < given.end; first += V::kSize) {
    if (given.layer.is_double) {
      Filler<double>(given, first).fill();
    } else {
      Filler<float>(given, first).fill();
    }
  }
}

}  // namespace myops

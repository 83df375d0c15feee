// A layer's curve at each element, from the constants of layer/table.h, which also defines the
// terms. torch_ops/_power/layer/curve.py has the same in torch operations.
#pragma once

#include <functional>

#include "math/quick_box_cox.h"
#include "power/layer/table.h"

namespace myops {

// Computes a tail's log(1 + self / width), for self >= 0 and width > 0. The general path subtracts
// two logarithms, because the quotient may overflow.
struct TailLog {
  template <class V>
  struct Point {
    V self, width;
  };

  template <class V>
  MYOPS_INLINE static FastResults<V, 1> fast(Point<V> p) {
    V u = QuickLog<V>::of(fast_two_sum(V(1), p.self / p.width)).value();
    return {{u * std::numbers::ln2_v<typename V::Scalar>}, squared_norm(u)};
  }

  template <class V>
  [[gnu::noinline]] static std::array<V, 1> general(Point<V> p) {
    auto far = log_of_base(BoxCoxPoint<V>{p.self, 0, p.width, /*eps=*/0});
    auto near = log<V>({p.width, 0});
    return {(far.hi - near.hi) + (far.lo - near.lo)};
  }
};

// The output's derivatives by the input and by lambda.
template <class V>
struct Slopes {
  V by_input, by_lambda;
};

// The curves of one vector of elements. `table[row]` gives that constant for each lane.
//
// The middle of a curve has two formulas. The exact one is that of the box_cox operator, and holds
// for any input. The quick one, from quick_box_cox.h, costs half as much, and holds from
// row::kQuickLow to row::kQuickHigh. Each comes in two halves, a logarithm and the rest, which the
// kernel runs in separate passes. In a tail, the middle is evaluated again at the knot.
//
// Range: any input.
// Error: the tests hold a float32 output y to 1e-6 max(|y|, 1) within the fitted range of ordinary
// columns, and to 1e-5 max(|y|, 1) in the tails and for narrow, tiny or huge columns.
template <Kind K, class V, class Table>
class LayerCurve {
 public:
  using Mask = typename V::Mask;
  static constexpr bool kHasTwoPieces = K == Kind::YeoJohnson;
  using Point = BoxCoxPoint<V, /*SplitLambda=*/kHasTwoPieces>;

  MYOPS_INLINE explicit LayerCurve(Table table) : table_(table) {}

  MYOPS_INLINE Table table() const { return table_; }
  MYOPS_INLINE V offset() const { return table_[row::kOffset]; }

  // The first half of the exact formula.
  MYOPS_INLINE FastLog<V> exact_log(V d) const {
    return FastLog<V>::at(point_at(between_knots(d)));
  }

  MYOPS_INLINE V output(V d, FastLog<V> log) const {
    V y = exact_middle(between_knots(d), log);
    if (any(is_in_tail(d))) [[unlikely]] {
      return LayerCurve(*this).with_tails(d, y);
    }
    return y;
  }

  MYOPS_INLINE Slopes<V> slopes(V d, FastLog<V> log) const {
    Slopes<V> middle = exact_middle_slopes(between_knots(d), log);
    if (any(is_in_tail(d))) [[unlikely]] {
      return LayerCurve(*this).slopes_with_tails(d, middle);
    }
    return middle;
  }

  // The first half of the quick formula.
  MYOPS_INLINE QuickLog<V> quick_log(V d) const { return QuickLog<V>::of(quick_base(d)); }

  // The output in the lanes that are not unusual.
  MYOPS_INLINE V quick_middle(V d, QuickLog<V> log) const {
    Mask far = is_far(d);
    V power_less_1 = QuickPower<V>(point(far, 0), log).power.minus(1);
    return fma(piece(far, row::piece::kGainOverPower), power_less_1,
               piece(far, row::piece::kLevel));
  }

  // Whether d is in a tail, or outside the range of the quick formula. A NaN is neither.
  MYOPS_INLINE Mask is_unusual(V d) const {
    return (d < table_[row::kQuickLow]) | (d > table_[row::kQuickHigh]);
  }

  // The output in every lane, unusual or not.
  [[gnu::noinline]] V unusual_output(V d) const {
    V inside = between_knots(d), y = quick_middle(inside, quick_log(inside));
    if (Mask needs_exact = is_unusual(inside); any(needs_exact)) {
      y = where(needs_exact, exact_middle(inside, exact_log(inside)), y);
    }
    return with_tails(d, y);
  }

  MYOPS_INLINE Slopes<V> slopes(V d, QuickLog<V> log) const {
    if (any(is_unusual(d))) [[unlikely]] {
      return LayerCurve(*this).unusual_slopes(d);
    }
    return quick_middle_slopes(d, log);
  }

  struct Root {
    V d;
    Mask is_flat;  // where d does not move with y
  };

  // The d whose output is y. Formula is InvBoxCox or QuickInvBoxCox.
  template <class Formula>
  MYOPS_INLINE Root root(V y) const {
    V inside = min(above(row::tail::kLevel), max(below(row::tail::kLevel), y));
    Mask far = 0;
    if constexpr (kHasTwoPieces) {
      far = (inside - far_piece(row::piece::kLevel)) * far_side() > 0;
    }
    V f = (inside - piece(far, row::piece::kLevel)) / piece(far, row::piece::kGain);
    auto [s] = evaluate<Formula>(f, [&](V f) MYOPS_INLINE_LAMBDA { return point(far, f); });
    V d = max(table_[row::kFloor], s) * piece(far, row::piece::kScale);
    Root middle = {between_knots(kHasTwoPieces ? where(far, d - offset(), d) : d),
                   ~(s > table_[row::kFloor]) & (s == s)};
    if (any((y < inside) | (y > inside))) [[unlikely]] {
      return LayerCurve(*this).root_with_tails(y - inside, middle);
    }
    return middle;
  }

  // Clamps an inverse. With tails it is finite, and not negative if the fitted data had no negative
  // value. Without tails it is left as it is.
  MYOPS_INLINE V within_domain(V x, V greatest) const {
    V least = table_[row::kLeastInverse];
    return where(least > -FormatOf<V>::kInf, min(greatest, max(max(least, -greatest), x)), x);
  }

 private:
  // These read a constant from each lane's own piece or tail.
  MYOPS_INLINE V piece(Mask far, int constant) const {
    V near = table_[row::kNear + constant];
    return kHasTwoPieces ? where(far, far_piece(constant), near) : near;
  }

  MYOPS_INLINE V far_piece(int constant) const { return table_[row::kFar + constant]; }
  MYOPS_INLINE V below(int constant) const { return table_[row::kBelow + constant]; }
  MYOPS_INLINE V above(int constant) const { return table_[row::kAbove + constant]; }

  MYOPS_INLINE V tail(Mask up, int constant) const {
    return where(up, above(constant), below(constant));
  }

  // The sign of the x that the far piece serves.
  MYOPS_INLINE V far_side() const { return far_piece(row::piece::kScale); }

  // Clamps d to the knots. A NaN stays NaN.
  MYOPS_INLINE V between_knots(V d) const {
    return min(above(row::tail::kKnot), max(below(row::tail::kKnot), d));
  }

  MYOPS_INLINE Mask is_in_tail(V d) const {
    return (d < below(row::tail::kKnot)) | (d > above(row::tail::kKnot));
  }

  MYOPS_INLINE Mask is_far(V d) const {
    return kHasTwoPieces ? (d + offset()) * far_side() > 0 : Mask(0);
  }

  // What the lane's piece takes in place of d.
  MYOPS_INLINE V input_of_piece(V d) const {
    return kHasTwoPieces ? where(is_far(d), d + offset(), d) : d;
  }

  MYOPS_INLINE V scaled(V d) const {
    return input_of_piece(d) / piece(is_far(d), row::piece::kScale);
  }

  MYOPS_INLINE Point point(Mask far, V self) const {
    return {self, piece(far, row::piece::kPower), piece(far, row::piece::kShift), /*eps=*/0,
            piece(far, row::piece::kPowerLo)};
  }

  MYOPS_INLINE Point point_at(V d) const {
    return point(is_far(d), max(table_[row::kFloor], scaled(d)));
  }

  // The t of which the power is taken, and its rounding error.
  MYOPS_INLINE Split<V> quick_base(V d) const {
    V slope = piece(is_far(d), row::piece::kSlope), shift = piece(is_far(d), row::piece::kShift);
    V t = fma(input_of_piece(d), slope, shift);
    return {t, fma(input_of_piece(d), slope, shift - t)};
  }

  // The quick formula holds only where the middle does not saturate.
  MYOPS_INLINE Slopes<V> quick_middle_slopes(V d, QuickLog<V> log) const {
    Mask far = is_far(d);
    QuickPower<V> quick(point(far, 0), log);
    V inverse_of_power = 1 / piece(far, row::piece::kPower);
    V f = quick.power.minus(1) * inverse_of_power;
    V by_t = quick.power.minus(0) / quick_base(d).hi;
    return {piece(far, row::piece::kGain) * by_t * piece(far, row::piece::kSlope),
            by_lambda(far, f, quick.by_lambda(f, inverse_of_power))};
  }

  MYOPS_INLINE V exact_middle(V d, FastLog<V> log) const {
    auto [f] = evaluate<BoxCox>(d, [this](V d) MYOPS_INLINE_LAMBDA { return point_at(d); }, log);
    V saturation = table_[row::kSaturation];
    return min(saturation, max(-saturation, standardized(is_far(d), f)));
  }

  MYOPS_INLINE Slopes<V> exact_middle_slopes(V d, FastLog<V> log) const {
    auto [f, by_t, by_power] = evaluate<BoxCoxAndPartials>(
        d, [this](V d) MYOPS_INLINE_LAMBDA { return point_at(d); }, log);
    Mask far = is_far(d), is_saturated = abs(standardized(far, f)) > table_[row::kSaturation];
    Mask is_flat = kHasTwoPieces ? is_saturated : is_saturated | (scaled(d) < table_[row::kFloor]);
    V by_input = piece(far, row::piece::kGain) * by_t / piece(far, row::piece::kScale);
    return {where(is_flat, V(0), by_input), where(is_saturated, V(0), by_lambda(far, f, by_power))};
  }

  MYOPS_INLINE V standardized(Mask far, V f) const {
    return fma(piece(far, row::piece::kGain), f, piece(far, row::piece::kLevel));
  }

  // The damped derivative of level + gain * f by lambda, from that of f by the piece's power. That
  // power rises with lambda exactly where the gain is positive.
  MYOPS_INLINE V by_lambda(Mask far, V f, V by_power) const {
    V gain = abs(piece(far, row::piece::kGain)), result = gain * by_power;
    if constexpr (kHasTwoPieces) {
      V of_constants = fma(gain * f, table_[row::kFarGainRate], table_[row::kFarLevelRate]);
      result = where(far, result + of_constants, result);
    }
    return result * table_[row::kDamping];
  }

  [[gnu::noinline]] Slopes<V> unusual_slopes(V d) const {
    V inside = between_knots(d);
    Slopes<V> slopes = quick_middle_slopes(inside, quick_log(inside));
    if (Mask needs_exact = is_unusual(inside); any(needs_exact)) {
      Slopes<V> exact = exact_middle_slopes(inside, exact_log(inside));
      slopes = {where(needs_exact, exact.by_input, slopes.by_input),
                where(needs_exact, exact.by_lambda, slopes.by_lambda)};
    }
    return slopes_with_tails(d, slopes);
  }

  // How far d lies beyond a knot. An infinite input counts as the greatest float.
  MYOPS_INLINE V excess(V d) const { return min(V(FormatOf<V>::max()), abs(d - between_knots(d))); }

  // These three correct the middle's results in the lanes that lie beyond a knot.
  [[gnu::noinline]] V with_tails(V d, V y) const {
    Mask rises = is_in_tail(d) & (table_[row::kHeight] > 0), up = d > between_knots(d);
    if (!any(rises)) {
      return y;
    }
    TailLog::Point<V> point = {excess(d), tail(up, row::tail::kWidth)};
    V rise = table_[row::kHeight] * evaluate<TailLog>(point, std::identity())[0];
    return where(rises, y + negate_if(~up, rise), y);
  }

  [[gnu::noinline]] Slopes<V> slopes_with_tails(V d, Slopes<V> middle) const {
    // Halving avoids an overflow.
    V half_distance = fma(excess(d), 0.5f, tail(d > between_knots(d), row::tail::kWidth) * 0.5f);
    V in_tail = table_[row::kHeight] * 0.5f / half_distance;
    return {where(is_in_tail(d), in_tail, middle.by_input), middle.by_lambda};
  }

  // `rise` is how far the output lies above the upper knot's, or below the lower one's.
  [[gnu::noinline]] Root root_with_tails(V rise, Root middle) const {
    Mask up = rise > 0, in_tail = up | (rise < 0), is_flat = table_[row::kHeight] == 0;
    // With z = |rise| / height, the excess is width * (e^z - 1), where e^z alone may overflow.
    Exp<V> e({where(is_flat, V(0), abs(rise) / table_[row::kHeight]), 0});
    V width = tail(up, row::tail::kWidth), grown = width * e.fraction();
    V excess = where(e.small, grown, ldexp(grown + width, e.n) - width);
    V d = tail(up, row::tail::kKnot) + negate_if(~up, excess);
    return {where(in_tail, d, middle.d), (in_tail & is_flat) | (~in_tail & middle.is_flat)};
  }

  Table table_;
};

}  // namespace myops

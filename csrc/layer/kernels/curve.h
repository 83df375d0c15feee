// The second step of a layer: each element picks its piece of the curve from the table, and
// evaluates it. layer_pieces.h defines the pieces, knots and tails. Inputs are given as d = x -
// offset. torch_ops/nn/_elements.py has the same in torch operations.
#pragma once

#include <functional>

#include "layer/kind.h"
#include "layer/rows.h"
#include "math/inv_box_cox.h"
#include "math/quick_box_cox.h"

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
// for any input. The quick one, from quick_box_cox.h, costs a third as much, and holds from
// row::kQuickLow to row::kQuickHigh. Each comes in two halves, a logarithm and the rest, which the
// kernel runs in separate passes.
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

  MYOPS_INLINE V offset() const { return table_[row::kOffset]; }

  // The first half of the exact formula.
  MYOPS_INLINE FastLog<V> exact_log(V d) const { return FastLog<V>::at(point_at(d)); }

  MYOPS_INLINE V output(V d, FastLog<V> log) const {
    V y = exact_middle(d, log);
    if (any(is_in_tail(d))) [[unlikely]] {
      return LayerCurve(*this).with_tails(d, y);
    }
    return y;
  }

  MYOPS_INLINE Slopes<V> slopes(V d, FastLog<V> log) const {
    Slopes<V> middle = exact_middle_slopes(d, log);
    if (any(is_in_tail(d))) [[unlikely]] {
      return LayerCurve(*this).slopes_with_tails(d, middle);
    }
    return middle;
  }

  // The first half of the quick formula.
  MYOPS_INLINE QuickLog<V> quick_log(V d) const { return QuickLog<V>::of(quick_base(d)); }

  MYOPS_INLINE V output(V d, QuickLog<V> log) const {
    Mask negative = is_negative(d);
    V power_less_1 = QuickPower<V>(point(negative, 0), log).power.minus(1);
    V y = fma(piece(negative, row::piece::kGainOverPower), power_less_1,
              piece(negative, row::piece::kLevel));
    if (any(is_unusual(d))) [[unlikely]] {
      return LayerCurve(*this).with_unusual(d, y);
    }
    return y;
  }

  MYOPS_INLINE Slopes<V> slopes(V d, QuickLog<V> log) const {
    Mask negative = is_negative(d);
    QuickPower<V> quick(point(negative, 0), log);
    V inverse_of_power = 1 / piece(negative, row::piece::kPower);
    V f = quick.power.minus(1) * inverse_of_power;
    V by_t = quick.power.minus(0) / quick_base(d).hi;
    V gain = piece(negative, row::piece::kGain);
    Slopes<V> middle = {gain * by_t * piece(negative, row::piece::kSlope),
                        by_lambda(negative, f, quick.by_lambda(f, inverse_of_power))};
    if (any(is_unusual(d))) [[unlikely]] {
      return LayerCurve(*this).slopes_with_unusual(d, middle);
    }
    return middle;
  }

  struct Root {
    V d;
    Mask is_at_floor;
  };

  // The d whose output is y.
  MYOPS_INLINE Root root(V y) const {
    V lowest = below(row::tail::kLevel);
    V highest = above(row::tail::kLevel);
    V inside = min(highest, max(lowest, y));
    Mask negative = kHasTwoPieces ? inside < table_[row::kZeroLevel] : Mask(0);
    V f = (inside - piece(negative, row::piece::kLevel)) / piece(negative, row::piece::kGain);
    auto [s] = evaluate<InvBoxCox>(f, [&](V f) MYOPS_INLINE_LAMBDA { return point(negative, f); });
    V d = max(table_[row::kFloor], s) * piece(negative, row::piece::kScale);
    if constexpr (kHasTwoPieces) {
      d = d + piece(negative, row::piece::kOrigin);
    }
    d = between_knots(d);
    Mask in_tail = (y < lowest) | (y > highest);
    if (any(in_tail)) [[unlikely]] {
      d = where(in_tail, LayerCurve(*this).root_in_tail(y > highest, abs(y - inside)), d);
    }
    return {d, ~(s > table_[row::kFloor]) & (s == s) & ~in_tail};
  }

  // Clamps an inverse. With tails it is finite, and not negative if the fitted data had no negative
  // value. Without tails it is left as it is.
  MYOPS_INLINE V within_domain(V x, V greatest) const {
    V least = table_[row::kLeastInverse];
    return where(least > -FormatOf<V>::kInf, min(greatest, max(max(least, -greatest), x)), x);
  }

 private:
  // These read a constant, or its derivative by lambda, from each lane's own piece or tail.
  MYOPS_INLINE V piece(Mask negative, int constant) const {
    V positive = table_[row::kPositive + constant];
    return kHasTwoPieces ? where(negative, table_[row::kNegative + constant], positive) : positive;
  }

  MYOPS_INLINE V piece_rate(Mask negative, int constant) const {
    V positive = table_[row::kPositiveRates + constant];
    return kHasTwoPieces ? where(negative, table_[row::kNegativeRates + constant], positive)
                         : positive;
  }

  MYOPS_INLINE V below(int constant) const { return table_[row::kBelow + constant]; }
  MYOPS_INLINE V above(int constant) const { return table_[row::kAbove + constant]; }

  MYOPS_INLINE V tail(Mask up, int constant) const {
    return where(up, above(constant), below(constant));
  }

  MYOPS_INLINE V tail_rate(Mask up, int constant) const {
    return where(up, table_[row::kAboveRates + constant], table_[row::kBelowRates + constant]);
  }

  // Clamps d to the knots. A NaN stays NaN.
  MYOPS_INLINE V between_knots(V d) const {
    return min(above(row::tail::kKnot), max(below(row::tail::kKnot), d));
  }

  MYOPS_INLINE Mask is_in_tail(V d) const {
    return (d < below(row::tail::kKnot)) | (d > above(row::tail::kKnot));
  }

  // Whether d is outside the range of the quick formula. A NaN counts as inside, since it gives
  // NaN.
  MYOPS_INLINE Mask is_unusual(V d) const {
    return (d < table_[row::kQuickLow]) | (d > table_[row::kQuickHigh]);
  }

  MYOPS_INLINE Mask is_negative(V d) const {
    return kHasTwoPieces ? d < table_[row::kSplit] : Mask(0);
  }

  MYOPS_INLINE V from_origin(Mask negative, V d) const {
    return kHasTwoPieces ? d - piece(negative, row::piece::kOrigin) : d;
  }

  MYOPS_INLINE V scaled(Mask negative, V d) const {
    return from_origin(negative, d) / piece(negative, row::piece::kScale);
  }

  MYOPS_INLINE Point point(Mask negative, V self) const {
    return {self, piece(negative, row::piece::kPower), piece(negative, row::piece::kShift),
            /*eps=*/0, piece(negative, row::piece::kPowerLo)};
  }

  // The arguments of Box-Cox for d, or for the knot if d lies beyond one.
  MYOPS_INLINE Point point_at(V d) const {
    V inside = between_knots(d);
    Mask negative = is_negative(inside);
    return point(negative, max(table_[row::kFloor], scaled(negative, inside)));
  }

  // The t of which the power is taken, and its rounding error.
  MYOPS_INLINE Split<V> quick_base(V d) const {
    Mask negative = is_negative(d);
    V slope = piece(negative, row::piece::kSlope), shift = piece(negative, row::piece::kShift);
    V t = fma(from_origin(negative, d), slope, shift);
    return {t, fma(from_origin(negative, d), slope, shift - t)};
  }

  MYOPS_INLINE V exact_middle(V d, FastLog<V> log) const {
    auto [f] = evaluate<BoxCox>(d, [this](V d) MYOPS_INLINE_LAMBDA { return point_at(d); }, log);
    Mask negative = is_negative(d);
    return fma(piece(negative, row::piece::kGain), f, piece(negative, row::piece::kLevel));
  }

  MYOPS_INLINE Slopes<V> exact_middle_slopes(V d, FastLog<V> log) const {
    auto [f, by_t, by_power] = evaluate<BoxCoxAndPartials>(
        d, [this](V d) MYOPS_INLINE_LAMBDA { return point_at(d); }, log);
    Mask negative = is_negative(d);
    V by_input = piece(negative, row::piece::kGain) * by_t / piece(negative, row::piece::kScale);
    if constexpr (!kHasTwoPieces) {
      by_input = where(scaled(negative, d) < table_[row::kFloor], V(0), by_input);
    }
    return {by_input, by_lambda(negative, f, by_power)};
  }

  // The derivative of level + gain * f by lambda, from that of f by the power.
  MYOPS_INLINE V by_lambda(Mask negative, V f, V by_power) const {
    V gain = piece(negative, row::piece::kGain);
    V result = gain * by_power * piece_rate(negative, row::piece_rate::kPower);
    if constexpr (kHasTwoPieces) {
      // On the side of 0 away from the anchor, the gain and the level also vary with lambda.
      result = fma(piece_rate(negative, row::piece_rate::kGain), f,
                   result + piece_rate(negative, row::piece_rate::kLevel));
    }
    return result;
  }

  // These two replace the quick formula's results where it fails.
  [[gnu::noinline]] V with_unusual(V d, V y) const {
    if (Mask needs_exact = is_unusual(d) & ~is_in_tail(d); any(needs_exact)) {
      y = where(needs_exact, exact_middle(d, exact_log(d)), y);
    }
    return with_tails(d, y);
  }

  [[gnu::noinline]] Slopes<V> slopes_with_unusual(V d, Slopes<V> slopes) const {
    if (Mask needs_exact = is_unusual(d) & ~is_in_tail(d); any(needs_exact)) {
      Slopes<V> exact = exact_middle_slopes(d, exact_log(d));
      slopes = {where(needs_exact, exact.by_input, slopes.by_input),
                where(needs_exact, exact.by_lambda, slopes.by_lambda)};
    }
    return slopes_with_tails(d, slopes);
  }

  // How far d lies beyond a knot. An infinite input counts as the greatest float.
  MYOPS_INLINE V excess(V d) const { return min(V(FormatOf<V>::max()), abs(d - between_knots(d))); }

  // These two replace the middle's results in the lanes that lie beyond a knot.
  [[gnu::noinline]] V with_tails(V d, V y) const {
    Mask up = d > between_knots(d);
    TailLog::Point<V> point = {excess(d), tail(up, row::tail::kWidth)};
    V rise = table_[row::kHeight] * evaluate<TailLog>(point, std::identity())[0];
    return where(is_in_tail(d), tail(up, row::tail::kLevel) + negate_if(~up, rise), y);
  }

  [[gnu::noinline]] Slopes<V> slopes_with_tails(V d, Slopes<V> middle) const {
    Mask up = d > between_knots(d), in_tail = is_in_tail(d);
    V height = table_[row::kHeight], width = tail(up, row::tail::kWidth);
    // The rise is height * (log(excess + width) - log(width)). Halving avoids an overflow.
    V inverse_distance = 0.5f / fma(excess(d), 0.5f, width * 0.5f);
    V widening = tail_rate(up, row::tail_rate::kWidth);
    V excess_rate = negate_if(up, tail_rate(up, row::tail_rate::kKnot));
    V rise_rate = height * ((excess_rate + widening) * (width * inverse_distance) - widening);
    V by_lambda = tail_rate(up, row::tail_rate::kLevel) + negate_if(~up, rise_rate);
    return {where(in_tail, height * inverse_distance, middle.by_input),
            where(in_tail, by_lambda, middle.by_lambda)};
  }

  // Returns the d whose output lies `rise` beyond that of the upper or the lower knot.
  [[gnu::noinline]] V root_in_tail(Mask up, V rise) const {
    // With z = rise / height, the excess is width * (e^z - 1), where e^z alone may overflow.
    Exp<V> e({rise / table_[row::kHeight], 0});
    V width = tail(up, row::tail::kWidth), grown = width * e.fraction();
    V excess = where(e.small, grown, ldexp(grown + width, e.n) - width);
    return tail(up, row::tail::kKnot) + negate_if(~up, excess);
  }

  Table table_;
};

}  // namespace myops

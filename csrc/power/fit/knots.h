// Where a layer's curve hands over to its tails. layer/table.h defines the terms, and
// docs/numerics.md explains the rules. Inputs are given as d = x - offset.
#pragma once

#include <numbers>

#include "power/layer/state.h"
#include "probe.h"

namespace myops::fit {

class Knots {
 public:
  // `greatest` is the greatest float of the dtype in which the state is stored.
  Knots(Kind kind, const State<double>& state, double greatest)
      : kind_(kind), s_(state), greatest_(greatest) {}

  // The knots of versions 2 and 3 of the state, which may lie any distance from the data.
  Interval unlimited() const { return {knot(-1), knot(1)}; }

  // A fit puts each knot at most one range beyond the data.
  Interval near_the_data() const {
    const double range = s_.high - s_.low;
    return {std::max(knot(-1), s_.low - range), std::min(knot(1), s_.high + range)};
  }

 private:
  // A knot stands no further out than where |output| reaches span + kGreatestOutput.
  static constexpr double kGreatestOutput = 1000;
  // With a gap of at least this, t at Box-Cox's lower knot is at least 2^(-1 / 1.25) = 0.57 times
  // its least fitted value, and so clear of the floor.
  static constexpr double kLeastLowerGap = 1.25;

  // `side` is 1 above the data and -1 below it.
  double knot(double side) const {
    const double last = std::min(1.0, s_.scale * 0.999) * greatest_;  // d / scale overflows beyond
    const double capped = input_at(side * (s_.span + kGreatestOutput));
    return side * std::fmin(side * capped, std::fmin(side * where_the_slope_doubles(side), last));
  }

  // The distance from lambda to those that need no tail. A power from 0 to 1 needs none, since it
  // neither levels off nor grows faster than a line. That is a lambda in [0, 1] above, and in
  // [1, 2] below for Yeo-Johnson. Box-Cox always needs a lower tail, because t must stay positive.
  double gap(double side) const {
    if (side > 0) {
      return std::max({0.0, -s_.lambda1, s_.lambda1 - 1});
    }
    return kind_ == Kind::BoxCox ? std::max(kLeastLowerGap, std::abs(s_.lambda1 - 1))
                                 : std::max({0.0, 1 - s_.lambda1, s_.lambda1 - 2});
  }

  // The input whose logarithm lies log(2) / gap beyond the data's.
  double where_the_slope_doubles(double side) const {
    const double end = side > 0 ? s_.high : s_.low, step = side * std::numbers::ln2 / gap(side);
    if (kind_ == Kind::BoxCox) {
      const double d = end + (end + s_.lambda2 * s_.scale) * std::expm1(step);
      return std::fmax(d, s_.low - (s_.high - s_.low) / 4);
    }
    const Probe signed_log = {.is_two_sided = true};
    return signed_log.input_at(signed_log.log_at(end + s_.offset) + step) - s_.offset;
  }

  // The d at which the middle's output is y. It is infinite if the curve levels off before that.
  double input_at(double y) const {
    const double sign = s_.anchor < 0 ? -1 : 1, power = sign < 0 ? 2 - s_.lambda1 : s_.lambda1;
    const double f = sign * (y * s_.std + s_.mean);
    if (kind_ == Kind::YeoJohnson) {
      const double log_of_anchor = std::log1p(std::abs(s_.anchor));
      if (const double past_zero = power_of_log(-log_of_anchor, power) - f; past_zero > 0) {
        const double log = log_of_power(past_zero * std::exp(power * log_of_anchor), 2 - power);
        return -s_.offset - sign * std::expm1(log);
      }
    }
    const Probe base = {.shift = s_.lambda2};
    return sign * s_.scale * std::max(s_.floor, base.input_at(log_of_power(f, power)));
  }

  Kind kind_;
  const State<double>& s_;
  double greatest_;
};

}  // namespace myops::fit

// The search for one column's maximum-likelihood lambda. probe.h defines c, y, y1 and y2.
//
// Up to a constant, the negative log-likelihood per row is the convex function
//
//   g(lambda) = log(var(y)) / 2 - lambda mean(c),
//   g'        = cov(y, y1) / var(y) - mean(c),
//   g''       = (var(y1) + cov(y, y2)) / var(y) - 2 (cov(y, y1) / var(y))^2.
//
// The search takes Newton steps inside a bracket, and each needs one pass over the data. It bisects
// when a step would leave the bracket, or when three fail to halve it, so it always ends.
// docs/numerics.md derives its bounds.
#pragma once

#include <utility>

#include "probe.h"

namespace myops::fit {

// Returns the lambdas at which the outputs stay below about e^340, so that their squares fit
// float64.
inline Interval summable_lambdas(const Logs& logs, bool is_two_sided) {
  constexpr double kGreatestExponent = 340;
  if (is_two_sided) {
    return {std::min(1.0, 2 - kGreatestExponent / (logs.below - logs.mean)),
            std::max(1.0, kGreatestExponent / (logs.mean + logs.above))};
  }
  return {-kGreatestExponent / logs.below, kGreatestExponent / logs.above};
}

class Search {
 public:
  Search() = default;

  // The first pass is at the lambda `start`, which may lie outside the bounds.
  Search(double start, double count, const Logs& logs, bool is_two_sided, Interval bounds)
      : lambda_(start),
        neutral_(is_two_sided ? 1 : 0),
        logs_(logs),
        unit_(std::min(1.0, 2 / logs.spread())),
        bounds_(bounds) {
    // The minimum lies in this bracket. Further out, the column's most extreme value alone makes g
    // greater than it is at the neutral lambda.
    double reach = 2 * std::log(count) + 10;
    if (is_two_sided) {
      reach += 2 * std::max(logs.mean + logs.above, logs.below - logs.mean);
      bounds_ = bounds.within(summable_lambdas(logs, is_two_sided));
    }
    bracket_ = earlier_bracket_ = {neutral_ - reach / logs.below, neutral_ + reach / logs.above};
  }

  // The lambda of the next pass, or the result.
  double lambda() const { return lambda_; }

  // Takes one step from the means at lambda(), and returns whether the search has ended. The result
  // then misses the best lambda within the bounds by at most `tolerance` times max(|lambda|, unit),
  // or by `noise`.
  bool advance(const Means& means, double tolerance, double noise) {
    const auto [slope, curvature] = derivatives(means);
    // A NaN comes from an overflow, and so from a lambda that is too far out.
    const bool is_past_minimum = std::isnan(slope) ? lambda_ > neutral_ : slope > 0;
    narrow_to(is_past_minimum ? Interval{-INFINITY, lambda_} : Interval{lambda_, INFINITY});

    // |g'''| is at most 2 spread g''. So the minimum lies within twice a short Newton step, and
    // that step misses it by about spread * step^2 at most.
    const double step = curvature > 0 ? -slope / curvature : INFINITY;
    const double allowed_error = tolerance * std::max(std::abs(lambda_), unit_);
    const bool is_short = logs_.spread() * std::abs(step) < 0.1;
    if ((is_short && logs_.spread() * step * step <= allowed_error) || std::abs(step) <= noise) {
      lambda_ = bounds_.clamp(lambda_ + step);
      return true;
    }
    if (is_short) {
      narrow_to({lambda_ - 2 * std::abs(step), lambda_ + 2 * std::abs(step)});
    }

    const double next = lambda_ + long_step(slope, curvature);
    const bool must_bisect =
        count_step_and_see_stall() || !(bracket_.low < next && next < bracket_.high);
    lambda_ = bounds_.clamp(must_bisect ? middle_of_bracket() : next);
    const bool is_narrow = !(bracket_.high - bracket_.low > std::max(allowed_error, noise));
    return is_narrow || bracket_.high <= bounds_.low || bracket_.low >= bounds_.high;
  }

 private:
  struct Derivatives {
    double slope, curvature;
  };

  static Derivatives derivatives(const Means& m) {
    const double ratio = (m.y_y1 - m.y * m.y1) / m.variance();  // cov(y, y1) / var(y)
    return {ratio - m.c,
            (m.y_y2_plus_y1_y1 - m.y1 * m.y1 - m.y * m.y2) / m.variance() - 2 * ratio * ratio};
  }

  // Far out, the slope nears `above - 1 / lambda` or `-below - 1 / lambda`, where a plain step
  // would only double lambda. So this is Newton's step on h = slope * (up / above + down / below),
  // with up and down as in the code, which is linear in lambda there. Its derivative is
  // curvature * (up^2 + down^2).
  double long_step(double slope, double curvature) const {
    const double up = 1 / (logs_.above - slope), down = 1 / (logs_.below + slope);
    const double h = slope * (up / logs_.above + down / logs_.below);
    return -h / (curvature * (up * up + down * down));
  }

  void narrow_to(Interval outer) {
    bracket_ = {std::max(bracket_.low, outer.low), std::min(bracket_.high, outer.high)};
  }

  // The bracket may be vast, so it is measured on a scale that is linear near 0 and logarithmic far
  // from it.
  double position(double lambda) const { return std::asinh(lambda / unit_); }

  double length(Interval interval) const {
    return position(interval.high) - position(interval.low);
  }

  double middle_of_bracket() const {
    return unit_ * std::sinh(position(bracket_.low) + length(bracket_) / 2);
  }

  // Counts a step. After every few, it tells whether those have failed to halve the bracket.
  bool count_step_and_see_stall() {
    constexpr int kStepsToHalve = 3;
    if (++steps_ % kStepsToHalve != 0) {
      return false;
    }
    return length(bracket_) > length(std::exchange(earlier_bracket_, bracket_)) / 2;
  }

  double lambda_, neutral_;
  Logs logs_;
  double unit_;  // a change of lambda that alters the shape noticeably
  Interval bounds_, bracket_, earlier_bracket_;
  int steps_ = 0;
};

}  // namespace myops::fit

// The search for one column's maximum-likelihood lambda. probe.h defines c, y, y1 and y2.
//
// Up to a constant, the negative log-likelihood of a row is the convex function
//
//   g(lambda) = log(var(y)) / 2 - lambda mean(c),
//   g'        = cov(y, y1) / var(y) - mean(c),
//   g''       = (var(y1) + cov(y, y2)) / var(y) - 2 (cov(y, y1) / var(y))^2.
//
// The search takes Newton steps inside a shrinking bracket. Each needs one pass over the data.
#pragma once

#include <algorithm>

#include "probe.h"

namespace myops::fit {

struct Interval {
  double low, high;

  double clamp(double x) const { return std::clamp(x, low, high); }
};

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

  // `first` is the result of a pass at the lambda `start`, which may lie outside the bounds.
  Search(double start, const Means& first, const Logs& logs, bool is_two_sided, Interval bounds)
      : lambda_(start), logs_(logs), unit_(1 / std::sqrt(first.variance())) {
    // The minimum lies in this bracket. Further out, the column's most extreme value alone makes g
    // greater than it is at the neutral lambda. docs/numerics.md derives the reach.
    const double neutral = is_two_sided ? 1 : 0;
    double reach = 2 * std::log(first.count) + 10;
    if (is_two_sided) {
      reach += 2 * std::max(logs.mean + logs.above, logs.below - logs.mean);
      const Interval summable = summable_lambdas(logs, is_two_sided);
      bounds = {summable.clamp(bounds.low), summable.clamp(bounds.high)};
    }
    bracket_ = {neutral - reach / logs.below, neutral + reach / logs.above};
    bounds_ = bounds;
  }

  // The lambda of the next pass, or the result.
  double lambda() const { return lambda_; }

  // Takes one step from the means at lambda(), and returns whether the search has ended. Newton's
  // method converges quadratically, so a last step of relative size `tolerance` leaves an error of
  // about the square of that. A step below `noise` counts as nothing.
  bool advance(const Means& means, double tolerance, double noise) {
    const auto [slope, step] = newton_step(means);
    if (slope < 0) {
      bracket_.low = lambda_;
    } else if (slope > 0) {
      bracket_.high = lambda_;
    }
    const double least_step = tolerance * std::max(std::abs(lambda_), unit_);
    const bool has_converged = std::abs(step) <= std::max(least_step, noise);
    double next = lambda_ + step;
    // A step that leaves the bracket, or is no shorter than the last, is replaced by a bisection.
    const bool is_sound =
        bracket_.low < next && next < bracket_.high && std::abs(step) < last_step_;
    last_step_ = is_sound ? std::abs(step) : INFINITY;
    if (!is_sound && !has_converged) {
      next = middle_of_bracket();
    }
    lambda_ = bounds_.clamp(next);

    const bool is_narrow = bracket_.high - bracket_.low <= std::max(tolerance * least_step, noise);
    const bool is_out_of_bounds = bracket_.high <= bounds_.low || bracket_.low >= bounds_.high;
    return has_converged || is_narrow || is_out_of_bounds;
  }

 private:
  struct NewtonStep {
    double slope, step;
  };

  NewtonStep newton_step(const Means& m) const {
    const double ratio = (m.y_y1 - m.y * m.y1) / m.variance();  // cov(y, y1) / var(y)
    const double slope = ratio - m.c;
    const double curvature =
        (m.y_y2_plus_y1_y1 - m.y1 * m.y1 - m.y * m.y2) / m.variance() - 2 * ratio * ratio;
    // Far out, the slope nears `above - 1 / lambda` or `-below - 1 / lambda`, where a plain step
    // would only double lambda. So the step seeks the zero of h = slope * (up / above + down /
    // below), which is linear in lambda there. Its derivative is curvature * (up^2 + down^2).
    const double up = 1 / (logs_.above - slope), down = 1 / (logs_.below + slope);
    const double h = slope * (up / logs_.above + down / logs_.below);
    return {slope, -h / (curvature * (up * up + down * down))};
  }

  // The bracket may be vast, so it is halved on a scale that is linear near 0 and logarithmic far
  // from it.
  double middle_of_bracket() const {
    const double low = std::asinh(bracket_.low / unit_), high = std::asinh(bracket_.high / unit_);
    return unit_ * std::sinh((low + high) / 2);
  }

  double lambda_;
  Logs logs_;
  double unit_;  // a change of lambda that alters the shape noticeably
  Interval bracket_, bounds_;
  double last_step_ = INFINITY;
};

}  // namespace myops::fit

// The rules that hold lambda short of the likelihood's maximum, where floats would lose the data.
#pragma once

#include <algorithm>

#include "probe.h"

namespace myops::fit {

// The floats in which the transform's output is held.
struct Precision {
  double epsilon, greatest;
};

// The lambda nearest to `bad`, on the way to `good`, that is acceptable.
template <class Predicate>
double bisect(double bad, double good, Predicate is_acceptable) {
  for (int halvings = 0; halvings < 60; ++halvings) {
    const double middle = (bad + good) / 2;
    (is_acceptable(middle) ? good : bad) = middle;
  }
  return good;
}

// The limit for a standardized output.
//
// A strong power flattens one end of the column. The flatness of an end is the slope of the chord
// from the mean logarithm to that end, divided by the slope at the end. The inverse magnifies the
// output's rounding error by that factor.
class StandardizedLimit {
 public:
  // `is_flag_like` says that the lambda would pile nearly all the outputs at the two ends.
  StandardizedLimit(const Logs& logs, bool is_two_sided, Precision precision, bool is_flag_like)
      : logs_(logs),
        is_two_sided_(is_two_sided),
        precision_(precision),
        is_flag_like_(is_flag_like) {}

  double apply(double lambda) const {
    // A greater lambda steepens the upper end, and a lesser one the lower end.
    lambda = limited(lambda, logs_.above, /*steep_lambda=*/2);
    return limited(lambda, -logs_.below, /*steep_lambda=*/0);
  }

 private:
  // (e^6 - 1) / 6: the flatness where t^lambda has fallen to e^-6 of its typical value.
  static constexpr double kSafeFlatness = 67.07;
  static constexpr double kGreatestError = 0.01;

  // `distance` leads from the mean logarithm to the end.
  double limited(double lambda, double distance, double steep_lambda) const {
    // The round trip rounds about four times, by half an epsilon each. The error in the logarithm
    // must be small beside 1, which makes it a relative error, and beside the distance.
    const double error_per_flatness = 2 * precision_.epsilon * std::max(1.0, std::abs(distance));
    const double tolerated = is_flag_like_ ? kSafeFlatness : kGreatestError / error_per_flatness;
    if (flatness(lambda, distance) <= tolerated) {
      return lambda;
    }
    return bisect(lambda, steep_lambda,
                  [&](double other) { return flatness(other, distance) <= kSafeFlatness; });
  }

  double flatness(double lambda, double distance) const {
    if (!is_two_sided_) {
      return power_of_log(distance, -lambda) / distance;
    }
    // This curve is computed from 0, so the chord from there counts too.
    const double end = logs_.mean + distance, output = two_sided_power_of_log(end, lambda);
    const double chord = (output - two_sided_power_of_log(logs_.mean, lambda)) / distance;
    const double slope = std::exp((end < 0 ? lambda - 2 : lambda) * end);
    return std::max(chord, output / end) / slope;
  }

  Logs logs_;
  bool is_two_sided_;
  Precision precision_;
  bool is_flag_like_;
};

// The limit for the bare transform, (t^lambda - 1) / lambda. That overflows where t^lambda is huge,
// and merges values where it vanishes beside the 1.
class BareLimit {
 public:
  BareLimit(const Logs& logs, bool is_two_sided, Precision precision, bool is_two_valued)
      : ends_{logs.mean - logs.below, logs.mean + logs.above},
        spread_(logs.below + logs.above),
        is_two_sided_(is_two_sided),
        precision_(precision),
        is_two_valued_(is_two_valued) {}

  bool loses_data(double lambda) const {
    constexpr double kLeastLevels = 64;  // of t^lambda that remain beside the 1
    return log_of_greatest_output(lambda) > std::log(precision_.greatest) ||
           exponent(flattest_end(lambda), lambda) < std::log(kLeastLevels * precision_.epsilon);
  }

  // A lambda on the way to `neutral` that leaves room above the outputs, and half of their digits.
  double apply(double lambda, double neutral) const {
    const double headroom = std::min(1e4, std::pow(precision_.greatest, 0.25));
    return bisect(lambda, neutral, [&](double other) {
      const double end = flattest_end(other);
      const double magnification = std::abs(power_of_log(end, -power(end, other)));
      return log_of_greatest_output(other) <= std::log(precision_.greatest / headroom) &&
             magnification * std::sqrt(precision_.epsilon) <= std::min(1.0, spread_);
    });
  }

 private:
  double power(double end, double lambda) const {
    return is_two_sided_ && end < 0 ? lambda - 2 : lambda;
  }

  // The logarithm of t^lambda at an end.
  double exponent(double end, double lambda) const { return power(end, lambda) * end; }

  double log_of_greatest_output(double lambda) const {
    return std::max(exponent(ends_[0], lambda), exponent(ends_[1], lambda)) -
           std::log(std::max(1.0, std::abs(lambda)));
  }

  // Two values stay apart unless both are on the flat, so for them it is the steeper end.
  double flattest_end(double lambda) const {
    const bool is_lower_flatter = exponent(ends_[0], lambda) < exponent(ends_[1], lambda);
    return ends_[is_lower_flatter != is_two_valued_ ? 0 : 1];
  }

  double ends_[2], spread_;
  bool is_two_sided_;
  Precision precision_;
  bool is_two_valued_;
};

}  // namespace myops::fit

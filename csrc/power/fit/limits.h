// The rules that move lambda away from the likelihood's maximum where the transform, in floating
// point, would overflow or merge distinct values. An end is a column's least or greatest logarithm.
#pragma once

#include <limits>

#include "power/layer/state.h"
#include "probe.h"

namespace myops::fit {

// The machine epsilon and the greatest value of the dtype that holds the transform's output.
struct Precision {
  double epsilon, greatest;
};

template <class T>
const Precision kPrecisionOf = {std::numeric_limits<T>::epsilon(), std::numeric_limits<T>::max()};

inline Precision precision_for(bool is_double) {
  return is_double ? kPrecisionOf<double> : kPrecisionOf<float>;
}

// The bounds of SciPy and scikit-learn for data in `range`. Within them, Box-Cox stays below a
// ten-thousandth of the greatest float, and Yeo-Johnson of 20 max|x| can be squared.
inline Interval scipy_bounds(Kind kind, Interval range, Precision precision) {
  if (kind == Kind::BoxCox) {
    const double exponent = std::log(precision.greatest / 1e4);
    const auto greatest_power = [exponent](double log) {
      double power = exponent / log;
      for (int i = 0; i < 8; ++i) {  // This iteration solves e^(power log) / power = e^exponent.
        power = (exponent + std::log(power)) / log;
      }
      return log > 0 ? power : INFINITY;
    };
    return {-greatest_power(-std::log(range.low)), greatest_power(std::log(range.high))};
  }
  const double log = std::log1p(20 * std::max(std::abs(range.low), std::abs(range.high)));
  const double least_normal = 4 / precision.greatest;
  const Interval bounds = {std::log(least_normal / precision.epsilon) / 2 / log,
                           std::log(precision.greatest * precision.epsilon) / 2 / log};
  // A negative value is raised to the power 2 - lambda, which must obey the same bounds.
  if (range.high < 0) {
    return bounds.mirrored();
  }
  return range.low < 0 ? bounds.within(bounds.mirrored()) : bounds;
}

// Returns the acceptable lambda that is nearest to `bad`, between `bad` and `good`.
template <class Predicate>
double bisect(double bad, double good, Predicate is_acceptable) {
  for (int halvings = 0; halvings < 60; ++halvings) {
    const double middle = (bad + good) / 2;
    (is_acceptable(middle) ? good : bad) = middle;
  }
  return good;
}

// How far a lambda that breaks the promise of the inverse is moved.
enum class Retreat {
  Nearest,         // until it keeps the promise
  ToSafeFlatness,  // as in the programs that 0.3.0 and earlier exported
};

// The limit for a standardized output.
//
// A strong power flattens one end of the column. With the output as a function of the logarithm,
// the flatness of an end is the slope of the chord from the mean to that end, divided by the slope
// at the end. At a distance d from the mean that is (1 - e^(-lambda d)) / (lambda d). The inverse
// magnifies the output's rounding error by this factor.
class StandardizedLimit {
 public:
  // `is_flag_like` says that the lambda would pile nearly all the outputs at the two ends.
  StandardizedLimit(const Logs& logs, bool is_two_sided, Precision precision, bool is_flag_like)
      : logs_(logs),
        is_two_sided_(is_two_sided),
        precision_(precision),
        is_flag_like_(is_flag_like) {}

  double apply(double lambda, Retreat retreat) const {
    // A greater lambda steepens the upper end, and a lesser one the lower end.
    lambda = limited(lambda, logs_.above, /*safe_lambda=*/2, retreat);
    return limited(lambda, -logs_.below, /*safe_lambda=*/0, retreat);
  }

 private:
  // The lambda of a column that would become a flag is moved until the flatness is (e^6 - 1) / 6.
  // At that flatness, t^lambda at the end is e^-6 times its typical value.
  static constexpr double kSafeFlatness = 67.07;

  // The tolerated error of the inverse. A float64 fit is expected to have the most likely lambda,
  // so it is given more room.
  double greatest_error() const { return precision_.epsilon < 1e-15 ? 0.02 : 0.01; }

  // Limits lambda for one end, whose logarithm is the mean plus `distance`.
  double limited(double lambda, double distance, double safe_lambda, Retreat retreat) const {
    // A transform and its inverse round about four times, by half an epsilon each, which leaves an
    // error of 2 epsilon |distance| flatness in the logarithm. That must be small beside 1, since
    // it is the relative error of t, and also beside the distance itself.
    const double error_per_flatness = 2 * precision_.epsilon * std::max(1.0, std::abs(distance));
    const double tolerated = is_flag_like_ ? kSafeFlatness : greatest_error() / error_per_flatness;
    if (flatness(lambda, distance) <= tolerated) {
      return lambda;
    }
    const double goal = retreat == Retreat::Nearest ? tolerated : kSafeFlatness;
    return bisect(lambda, safe_lambda,
                  [&](double other) { return flatness(other, distance) <= goal; });
  }

  double flatness(double lambda, double distance) const {
    if (!is_two_sided_) {
      return power_of_log(distance, -lambda) / distance;
    }
    // A two-sided output is measured from x = 0, so the chord from there counts too.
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

// The limit for the bare transform (t^lambda - 1) / lambda, which is neither rescaled nor
// standardized. It overflows where t^lambda is huge, and merges values where t^lambda vanishes
// beside the 1.
class BareLimit {
 public:
  BareLimit(const Logs& logs, bool is_two_sided, Precision precision, bool is_two_valued)
      : ends_{logs.mean - logs.below, logs.mean + logs.above},
        is_two_sided_(is_two_sided),
        precision_(precision),
        is_two_valued_(is_two_valued) {}

  bool loses_data(double lambda) const {
    // Values count as merged if t^lambda is less than this many epsilons. Data of 16 bits is coarse
    // itself, so it needs only a few.
    const double least_levels = std::min(64.0, 0.25 / std::sqrt(precision_.epsilon));
    // Lambda is rounded when it is stored, so an output must not be the very greatest float.
    return log_of_greatest_output(lambda) > std::log(precision_.greatest * 0.99) ||
           exponent(flattest_end(lambda), lambda) < std::log(least_levels * precision_.epsilon);
  }

  // Moves lambda towards `neutral` until it loses no data.
  double apply(double lambda, double neutral) const {
    return bisect(lambda, neutral, [this](double other) { return !loses_data(other); });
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

  // Returns the end at which t^lambda is least. A column of just two values keeps them apart unless
  // both ends are flat, so for it this returns the other end.
  double flattest_end(double lambda) const {
    const bool is_lower_flatter = exponent(ends_[0], lambda) < exponent(ends_[1], lambda);
    const double flatter = ends_[is_lower_flatter ? 0 : 1],
                 steeper = ends_[is_lower_flatter ? 1 : 0];
    return is_two_valued_ ? steeper : flatter;
  }

  double ends_[2];
  bool is_two_sided_;
  Precision precision_;
  bool is_two_valued_;
};

}  // namespace myops::fit

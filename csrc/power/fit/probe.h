// In each pass over the data, a fit names a transform of each column, the Probe, and gets back the
// Means of that transform. A column is two-sided if it is fitted by Yeo-Johnson and has both signs.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace myops::fit {

struct Interval {
  double low, high;

  double clamp(double x) const { return std::clamp(x, low, high); }
  Interval within(Interval outer) const { return {outer.clamp(low), outer.clamp(high)}; }
  // The same lambdas for Yeo-Johnson of -x.
  Interval mirrored() const { return {2 - high, 2 - low}; }
};

// (e^(power c) - 1) / power, which is Box-Cox of e^c.
inline double power_of_log(double c, double power) {
  return power == 0 ? c : std::expm1(power * c) / power;
}

// The inverse of power_of_log. It is infinite past the end of that function's range.
inline double log_of_power(double y, double power) {
  return power == 0 ? y : std::log1p(std::max(-1.0, power * y)) / power;
}

// Yeo-Johnson of the x whose signed logarithm, sign(x) log(1 + |x|), is c.
inline double two_sided_power_of_log(double c, double lambda) {
  return power_of_log(c, c < 0 ? lambda - 2 : lambda);
}

// A transform of the column. With s = (x - offset) * slope, the logarithm is c = log(s + shift),
// and the output is y = power_of_log(c, power). A two-sided probe is Yeo-Johnson of s.
struct Probe {
  double offset = 0, slope = 1, shift = 0, power = 0;
  bool is_two_sided = false;

  double log_at(double x) const {
    const double s = (x - offset) * slope;
    if (is_two_sided) {
      return std::copysign(std::log1p(std::abs(s)), s);
    }
    const double t = s + shift, rounding_error = s - (t - shift);
    return std::log(t) + rounding_error / t;
  }

  double output_at(double x) const {
    return is_two_sided ? two_sided_power_of_log(log_at(x), power) : power_of_log(log_at(x), power);
  }

  // The x whose logarithm is c.
  double input_at(double c) const {
    if (is_two_sided) {
      return std::copysign(std::expm1(std::abs(c)), c);
    }
    return offset + (shift == 1 ? std::expm1(c) : std::exp(c) - shift) / slope;
  }
};

// Means over the column's values whose logarithm is finite. c and y are as in Probe, and y1 and y2
// are the first and second derivatives of y by lambda. A name such as y_y1 is the mean of y * y1.
struct Means {
  double count = 0;
  double c = 0, y = 0, y1 = 0, y2 = 0, y_y = 0, y_y1 = 0, y_y2_plus_y1_y1 = 0;

  double variance() const { return y_y - y * y; }

  // Turns sums into means.
  Means over_count() const {
    const double w = 1 / count;
    return {count, c * w, y * w, y1 * w, y2 * w, y_y * w, y_y1 * w, y_y2_plus_y1_y1 * w};
  }
};

// Where the column's logarithms lie.
struct Logs {
  double typical;       // the x at their mean, which for Box-Cox is the geometric mean
  double mean;          // their mean, without the probe's offset and slope
  double below, above;  // the distances from the mean to the least and to the greatest

  double spread() const { return below + above; }
};

// A pass over one window, which lies in memory as doubles. NaNs pad it to a multiple of kPadding.
struct WindowPass {
  static constexpr int64_t kPadding = 32;

  const double* values;
  int64_t count;
  Probe probe;
  Means* sums;
};

}  // namespace myops::fit

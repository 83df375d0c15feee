// The table in which the first step of a layer hands its constants to the second. It has a row for
// each constant and a column for each feature. layer_pieces.h says what the constants mean.
#pragma once

namespace myops::row {

// The rows of one piece and of one tail, counted from the first of them.
namespace piece {
// kPowerLo is what rounding the power to the table's dtype took away. The quick formula multiplies
// by kSlope = 1 / scale and by kGainOverPower, and so needs no division.
enum { kOrigin, kScale, kShift, kPower, kPowerLo, kGain, kLevel, kSlope, kGainOverPower, kCount };
}  // namespace piece

namespace tail {
enum { kKnot, kLevel, kWidth, kCount };
}

// The rows of their rates, which are their derivatives by lambda.
namespace piece_rate {
enum { kPower, kGain, kLevel, kCount };
}

namespace tail_rate {
// The rates of the knot and the width are stored divided by the width, since they could overflow.
enum { kKnot, kLevel, kWidth, kCount };
}  // namespace tail_rate

// The rows are ordered so that a call needs only the first kBoxCoxCount for Box-Cox's values, the
// first kValueCount for Yeo-Johnson's, and all kCount for gradients.
enum {
  kOffset,
  kFloor,
  kHeight,
  kLeastInverse,  // The inverse is clamped to this from below. It is -inf without tails.
  kQuickLow,      // The quick formula holds for the inputs from this one to the next.
  kQuickHigh,
  kBelow,
  kAbove = kBelow + int(tail::kCount),
  kPositive = kAbove + int(tail::kCount),
  kBoxCoxCount = kPositive + int(piece::kCount),

  kSplit = kBoxCoxCount,  // The negative piece serves below this input.
  kZeroLevel,
  kNegative,
  kValueCount = kNegative + int(piece::kCount),

  kBelowRates = kValueCount,
  kAboveRates = kBelowRates + int(tail_rate::kCount),
  kPositiveRates = kAboveRates + int(tail_rate::kCount),
  kNegativeRates = kPositiveRates + int(piece_rate::kCount),
  kCount = kNegativeRates + int(piece_rate::kCount),
};

}  // namespace myops::row

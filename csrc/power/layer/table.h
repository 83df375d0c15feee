// A layer runs two kernels. The first turns the state into a table of constants, with a row for
// each constant and a column for each feature. The second evaluates the elements from that table.
//
// A feature's curve has a middle, which is the standardized power transform, and a logarithmic tail
// on either side. A knot is the input at which the middle hands over to a tail. docs/numerics.md
// has the formulas. Inputs are given as d = x - offset.
#pragma once

#include <array>
#include <cstdint>

#include "state.h"

namespace myops {

namespace row {

// The rows of one piece of the middle, counted from the first of them. A piece computes
// y = level + gain * box_cox(max(d / scale, floor), power, shift).
namespace piece {
// kPowerLo is what rounding the power to the table's dtype took away. The quick formula multiplies
// by kSlope = 1 / scale and by kGainOverPower, and so needs no division.
enum { kScale, kShift, kPower, kPowerLo, kGain, kLevel, kSlope, kGainOverPower, kCount };
}  // namespace piece

// The rows of one tail, y = level ± height * log(1 + |d - knot| / width).
namespace tail {
enum { kKnot, kLevel, kWidth, kCount };
}

enum {
  kOffset,
  kFloor,
  kHeight,
  kSaturation,    // The middle's output is clamped to this size.
  kLeastInverse,  // The inverse is clamped to this from below. It is -inf without tails.
  kDamping,
  kQuickLow,  // The quick formula holds for the inputs from this one to the next.
  kQuickHigh,
  kBelow,
  kAbove = kBelow + int(tail::kCount),
  kNear = kAbove + int(tail::kCount),
  kBoxCoxCount = kNear + int(piece::kCount),

  // Yeo-Johnson has a second piece, for the side of 0 away from its anchor. That piece takes x in
  // place of d, and its gain and level vary with lambda.
  kFar = kBoxCoxCount,
  kFarGainRate = kFar + int(piece::kCount),  // the derivative of log |gain| by the piece's power
  kFarLevelRate,                             // the derivative of the level by lambda
  kCount,
};

constexpr int count_for(Kind kind) {
  return kind == Kind::BoxCox ? kBoxCoxCount : kCount;
}

}  // namespace row

// The table is filled for this many features at a time, and the elements are evaluated in runs of
// at most kLayerRun.
constexpr int64_t kFeatureGroup = 32, kLayerRun = 256;

// After the last feature the columns start again from the first. A run of elements that goes on
// from one row of the input into the next therefore finds its constants side by side.
struct LayerTable {
  char* data;
  int64_t pitch;     // the bytes from one row to the next
  int64_t features;  // There are kLayerRun more columns than this.
};

// What the operators pass to the kernel of the elements.
struct LayerParameters {
  LayerTable table;
  Kind kind;
  Direction direction;
  bool is_double;  // whether the table and the elements are in float64, or else in float32
  bool is_quick;   // whether they take the formulas of math/quick_box_cox.h
  Tails tails;
  bool cuts_at_zero;  // whether the inverse follows the entry `nonnegative`
  double missing;     // the output for a NaN
  double greatest;    // the greatest finite value of the result's dtype
};

// What they pass to the kernel of the table, which fills the columns from `begin` to `end`.
struct TableParameters {
  const LayerParameters& layer;
  std::array<const void*, kEntryCount> state;  // dense arrays of the table's dtype
  int64_t begin, end;
};

}  // namespace myops

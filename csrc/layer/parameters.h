// What a layer's operators pass to their kernels.
#pragma once

#include <cstdint>

#include "layer/kind.h"
#include "layer/rows.h"

namespace myops {

// The elements of a call are evaluated in runs of at most this many.
constexpr int64_t kLayerRun = 256;

// The table of math/layer_table.h, in the compute dtype.
//
// After the last feature the columns start again from the first. A run of elements that goes on
// from one row of the input into the next therefore finds its constants side by side.
struct LayerTable {
  char* data;
  int64_t pitch;  // the bytes from one row to the next
  int rows;
  int64_t features;  // There are kLayerRun more columns than this.
};

struct LayerParameters {
  LayerTable table;
  Kind kind;
  Direction direction;
  bool is_double;   // whether the elements are computed in float64, or else in float32
  bool is_quick;    // whether they take the formulas of math/quick_box_cox.h
  double missing;   // the output for a NaN
  double greatest;  // the greatest finite value of the result's dtype
};

}  // namespace myops

// The table of constants that a layer's state gives, and a cache of the latest tables.
#pragma once

#include <memory>

#include "layer/parameters.h"
#include "ops/support/common.h"

namespace myops {

class LayerConstants {
 public:
  // `state` holds the tensors from lambda1 to damping, which broadcast to `shape`. Of `parameters`,
  // the kind, the precision, the formula and the table's number of rows are read.
  static std::shared_ptr<const LayerConstants> of(at::ArrayRef<c10::IValue> state,
                                                  at::IntArrayRef shape,
                                                  const LayerParameters& parameters);

  LayerConstants(at::ArrayRef<c10::IValue> state, at::IntArrayRef shape,
                 LayerParameters parameters);

  const LayerTable& table() const { return table_; }

  // Each feature's column in the table. Broadcasting this tensor tells each element where to look.
  const Tensor& features() const { return features_; }

 private:
  Tensor features_;
  c10::DataPtr memory_;
  LayerTable table_;
};

}  // namespace myops

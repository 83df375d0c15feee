// Gives a call the table of constants for its state.
#pragma once

#include <memory>

#include "ops/support/common.h"
#include "table.h"

namespace myops {

// Points `parameters.table` at the table, and returns the owner of its memory. `state` holds the
// entries, which broadcast to `features`. That dense tensor has each feature's column in the table.
std::shared_ptr<c10::DataPtr> find_table(at::ArrayRef<c10::IValue> state, const Tensor& features,
                                         LayerParameters& parameters);

}  // namespace myops

// Whether tensors share memory. A doubt counts as a yes.
#pragma once

#include <ATen/core/Tensor.h>

namespace myops {

// Whether two indices may address one element. Slicing and permuting never make such a view.
bool may_overlap_itself(const at::Tensor& tensor);

// Whether updating the targets element by element, in any order, may change something that is
// still to be read or written. A source that is the very view of its own target is safe.
struct Update {
  const at::Tensor* target;
  c10::SmallVector<const at::Tensor*, 2> sources;
};
bool may_interfere(at::ArrayRef<Update> updates);

}  // namespace myops

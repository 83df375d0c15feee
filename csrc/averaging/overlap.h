// Whether tensors share memory. Where a cheap test cannot rule that out, the answer is yes.
#pragma once

#include <ATen/core/Tensor.h>

namespace myops {

// Whether two indices may address one element. Slicing and permuting never make such a view.
bool may_overlap_itself(const at::Tensor& tensor);

// Has a copy-on-write tensor make its copy now. That moves its data, and that of all its views, so
// it must come before any address is taken.
void make_writable(const at::Tensor& target);

// An elementwise write to `target`, which reads the target itself and the sources.
struct Update {
  const at::Tensor* target;
  std::array<const at::Tensor*, 2> sources;  // either may be null
};

// For each update, whether its target may share memory with anything else in the list. Updates with
// no conflict can be made in place, in any order. A source that is the very same view as its own
// target is no conflict. This takes O(n log n) time for n updates.
c10::SmallVector<bool, 1> find_conflicts(at::ArrayRef<Update> updates);

}  // namespace myops

#pragma once

#include <ATen/core/TensorBase.h>

namespace myops {

// Asks the system to back a large, freshly allocated tensor with huge pages. Without them, filling
// tens of megabytes costs more in page faults than in arithmetic.
void advise_huge_pages(const at::TensorBase& fresh);

// Raises if the tensor reaches beyond its storage, as after `untyped_storage().resize_(0)`.
void check_storage(const at::TensorBase& tensor);

}  // namespace myops

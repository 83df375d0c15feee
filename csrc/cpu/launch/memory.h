// Allocating large results, and checking that a tensor's memory is there.
#pragma once

#include <ATen/core/Tensor.h>

namespace myops {

// Asks the system to back a large, freshly allocated tensor with huge pages. Without them, filling
// tens of megabytes costs more in page faults than in arithmetic.
void advise_huge_pages(const at::TensorBase& fresh);

// Allocates the gradient of `argument`. It is laid out like `result` if it has the same shape.
// Otherwise it will be a sum, which Plan needs to be contiguous.
at::Tensor allocate_gradient(const at::Tensor& argument, const at::Tensor& result);

// Raises if the tensor reaches beyond its storage, as after `untyped_storage().resize_(0)`.
void check_storage(const at::TensorBase& tensor);

}  // namespace myops

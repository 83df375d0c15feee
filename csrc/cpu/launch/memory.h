#pragma once

#include <ATen/core/TensorBase.h>

namespace myops {

// Asks the system to back a large, freshly allocated tensor with huge pages. Without them, filling
// tens of megabytes costs more in page faults than in arithmetic.
void advise_huge_pages(const at::TensorBase& fresh);

}  // namespace myops

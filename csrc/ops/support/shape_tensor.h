// Reading a shape that is given as a tensor.
#pragma once

#include "common.h"
#include "cpu/launch/memory.h"

namespace myops {

// The sizes that a 1-D int32 or int64 tensor holds.
inline at::DimVector read_shape(const char* op, const char* name, const Tensor& shape) {
  const ScalarType dtype = shape.scalar_type();
  TORCH_CHECK(dtype == at::kInt || dtype == at::kLong, op, ": ", name,
              " must be int32 or int64, got ", name_of(dtype));
  TORCH_CHECK(shape.dim() == 1, op, ": ", name, " must be 1-D, got shape ", brief(shape.sizes()));
  check_rank(op, name, shape.numel());
  check_storage(shape);
  const Tensor sizes = shape.to(at::kLong).contiguous();
  return at::DimVector(at::IntArrayRef(sizes.const_data_ptr<int64_t>(), sizes.numel()));
}

inline bool has_negative(at::IntArrayRef sizes) {
  return std::ranges::any_of(sizes, [](int64_t size) { return size < 0; });
}

}  // namespace myops

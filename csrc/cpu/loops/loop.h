// What the operator library hands to a kernel library. It is plain data, so the kernels link to
// nothing of torch.
#pragma once

#include <torch/headeronly/core/ScalarType.h>

#include <array>
#include <cstdint>

namespace myops {

using torch::headeronly::ScalarType;

// Coalesced dimensions have two elements or more, so an int64 count allows no more than this.
constexpr int kMaxDims = 64;
// Plan checks both limits.
constexpr int kMaxOperands = 16;

enum class Role : uint8_t {
  Read,
  Write,
  Sum,  // a float64 output that is broadcast: results are added to it
  // Each element's position in row-major order, whatever the loop's order is. The kernel reads it
  // as uint32, with the bits above those folded in.
  Index,
};

// An operand of Role::Index is an imaginary array of bytes at this address.
constexpr uintptr_t kIndexOrigin = 1;

struct Operand {
  char* data = nullptr;              // null for an absent argument or an unwanted output
  const int64_t* strides = nullptr;  // in bytes, innermost first
  ScalarType dtype = ScalarType::Undefined;
  uint8_t itemsize = 0;
  Role role = Role::Read;
};

// One thread's share of a call: at least one dimension, and no empty one.
struct Loop {
  int ndim = 0;
  const int64_t* sizes = nullptr;  // innermost first
  int count = 0;
  std::array<Operand, kMaxOperands> operands;  // the inputs, then the outputs
  ScalarType compute = ScalarType::Undefined;
  const void* parameters = nullptr;  // the kernel's own, which no loop looks at
};

// The struct of kernels/parameters.h that the operator passed.
template <class Parameters>
const Parameters& parameters_of(const Loop& loop) {
  return *static_cast<const Parameters*>(loop.parameters);
}

using Kernel = void (*)(const Loop&);

}  // namespace myops

// Defines the kernel that KernelRef("name") finds.
#define MYOPS_KERNEL(name) \
  extern "C" [[gnu::visibility("default")]] void myops_##name(const ::myops::Loop& loop)

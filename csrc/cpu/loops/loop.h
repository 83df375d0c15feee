// What the operator library hands to a kernel library. It is plain data, so the kernels link to
// nothing of torch.
#pragma once

#include <torch/headeronly/core/ScalarType.h>

#include <array>
#include <cstdint>

namespace myops {

using torch::headeronly::ScalarType;

// The dtype of the C++ type T.
template <class T>
constexpr ScalarType kDtype = torch::headeronly::CppTypeToScalarType<T>::value;

// Plan drops dimensions of size 1, so a loop with more dimensions would have over 2^64 elements.
constexpr int kMaxDims = 64;
constexpr int kMaxOperands = 16;

enum class Role : uint8_t {
  Read,
  Write,
  // A float64 output that is broadcast. The kernel's results are added to it.
  Sum,
  // A contiguous input whose values are not read. In their place the kernel gets each element's
  // position in that tensor, as a uint32, in whichever order the loop visits the elements.
  Index,
};

struct Operand {
  char* data = nullptr;              // null for an absent argument or an unwanted output
  const int64_t* strides = nullptr;  // in bytes, innermost first
  ScalarType dtype = ScalarType::Undefined;
  uint8_t itemsize = 0;
  Role role = Role::Read;
  // The tensor's first element. `data` is the first element of this thread's share.
  const char* origin = nullptr;
};

// One thread's share of a call. It has at least one dimension, and none of size 0.
struct Loop {
  int ndim = 0;
  const int64_t* sizes = nullptr;  // innermost first
  int count = 0;
  std::array<Operand, kMaxOperands> operands;  // the inputs, then the outputs
  ScalarType compute = ScalarType::Undefined;
  const void* parameters = nullptr;  // for the kernel alone; see parameters_of
};

// Returns the struct that the operator passed, such as one of kernels/parameters.h.
template <class Parameters>
const Parameters& parameters_of(const Loop& loop) {
  return *static_cast<const Parameters*>(loop.parameters);
}

using Kernel = void (*)(const Loop&);

}  // namespace myops

// Defines the kernel that KernelRef("name") finds.
#define MYOPS_KERNEL(name) \
  extern "C" [[gnu::visibility("default")]] void myops_##name(const ::myops::Loop& loop)

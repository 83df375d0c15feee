// The kernel library of this processor's instruction set.
#pragma once

#include <atomic>
#include <string>

#include "cpu/loops/loop.h"

namespace myops {

// The kernel defined by MYOPS_KERNEL(name). It is looked up at its first call, because a failure
// while this library is being loaded could only abort.
class KernelRef {
 public:
  constexpr explicit KernelRef(const char* name) : name_(name) {}

  Kernel get() const;

 private:
  const char* name_;
  mutable std::atomic<Kernel> kernel_ = nullptr;
};

// Loads the library now, and returns the name of its instruction set.
std::string load_kernels();

}  // namespace myops

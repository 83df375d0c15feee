// The kernel library of this processor's instruction set.
#pragma once

#include <atomic>
#include <string>

#include "../kernels/loop.h"

namespace myops {

// The kernel defined by MYOPS_KERNEL(name). It is looked up at its first call, because a failure
// while this library is being loaded could only abort.
class KernelRef {
 public:
  explicit KernelRef(std::string name) : name_(std::move(name)) {}

  Kernel get() const;

 private:
  std::string name_;
  mutable std::atomic<Kernel> kernel_ = nullptr;
};

}  // namespace myops

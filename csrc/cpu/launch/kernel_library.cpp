#include "kernel_library.h"

#include <ATen/DynamicLibrary.h>
#include <ATen/Version.h>
#include <c10/util/StringUtil.h>
#include <dlfcn.h>

namespace myops {
namespace kernel_library_file {

// We follow torch's choice of instruction set, so ATEN_CPU_CAPABILITY steers our kernels too.
std::string capability() {
#if defined(__aarch64__)
  return "NEON";
#else
  const std::string name = at::get_cpu_capability();
  return name == "AVX512" || name == "AVX2" ? name : "DEFAULT";
#endif
}

std::string library_path() {
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&library_path), &self);
  const std::string path = self.dli_fname;
  return path.substr(0, path.rfind('/') + 1) + "kernels_" + capability() + ".so";
}

at::DynamicLibrary& library() {
  static at::DynamicLibrary library(library_path().c_str(), nullptr, /*leak_handle=*/true);
  return library;
}

}  // namespace kernel_library_file

Kernel KernelRef::get() const {
  using namespace kernel_library_file;
  Kernel kernel = kernel_.load(std::memory_order_acquire);
  if (!kernel) {
    kernel = reinterpret_cast<Kernel>(library().sym(c10::str("myops_", name_).c_str()));
    kernel_.store(kernel, std::memory_order_release);
  }
  return kernel;
}

std::string load_kernels() {
  using namespace kernel_library_file;
  library();
  return capability();
}

}  // namespace myops

// Registers every operator of this library in torch's namespace `myops`.
//
// Many of its files are compiled as one unit, in which they would share one anonymous
// namespace. So each file keeps its local names in a namespace of its own, `<name>_file`.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "cpu/launch/kernel_library.h"

namespace myops {

// Each function is defined in the file that it is named after.
void define_box_cox(torch::Library& m);
void define_broadcast_args(torch::Library& m);
void define_broadcast_to(torch::Library& m);
void define_foreach_lerp(torch::Library& m);
void define_lerp(torch::Library& m);
void define_lerp_derivatives(torch::Library& m);
void define_lerp_inplace(torch::Library& m);
void define_fit(torch::Library& m);
void define_windows(torch::Library& m);
void define_layer(torch::Library& m);
void define_released(torch::Library& m);
void define_rounding(torch::Library& m);
void define_select(torch::Library& m);
void define_where(torch::Library& m);
void define_yeo_johnson(torch::Library& m);

// This is a fragment, which leaves the namespace open to other libraries. Torch's own documentation
// uses the name `myops` in its examples, so other libraries are likely to use it too.
TORCH_LIBRARY_FRAGMENT(myops, m) {
  if (c10::Dispatcher::singleton().findSchema({"myops::_load_kernels", ""})) {
    return;  // Another copy of this library has registered the operators already.
  }
  // This code runs while the library is being loaded, where an exception would abort the process.
  // So a failure is kept, and _load_kernels raises it when the package is imported.
  static std::string failure;
  m.def("_load_kernels() -> str", [] {
    TORCH_CHECK(failure.empty(), "another library has taken one of its operators' names. ",
                failure);
    return load_kernels();
  });
  // Torch names this module in its error if an operator is traced before its fake is registered.
  m.set_python_module("torch_ops._registry.records");
  try {
    define_box_cox(m);
    define_broadcast_args(m);
    define_broadcast_to(m);
    define_foreach_lerp(m);
    define_lerp(m);
    define_lerp_derivatives(m);
    define_lerp_inplace(m);
    define_fit(m);
    define_windows(m);
    define_layer(m);
    define_released(m);
    define_rounding(m);
    define_select(m);
    define_where(m);
    define_yeo_johnson(m);
  } catch (const c10::Error& error) {
    failure = error.what_without_backtrace();
  }
}

}  // namespace myops

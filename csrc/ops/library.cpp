// The namespace `myops`, and all that this library puts into it.
#include <torch/library.h>

#include "cpu/launch/kernel_library.h"

namespace myops {

// Each is in the file of its name.
void define_box_cox(torch::Library& m);
void define_broadcast_args(torch::Library& m);
void define_broadcast_to(torch::Library& m);
void define_foreach_lerp(torch::Library& m);
void define_lerp(torch::Library& m);
void define_lerp_derivatives(torch::Library& m);
void define_lerp_inplace(torch::Library& m);
void define_fit(torch::Library& m);
void define_layer(torch::Library& m);
void define_stored_layer(torch::Library& m);
void define_select(torch::Library& m);
void define_yeo_johnson(torch::Library& m);

// A fragment, because torch's own documentation uses this name and so other libraries own it too.
TORCH_LIBRARY_FRAGMENT(myops, m) {
  // An exception that left here would abort the process, so _load_kernels reports it.
  static std::string failure;
  m.def("_load_kernels() -> str", [] {
    TORCH_CHECK(failure.empty(), "another library has taken one of its operators' names. ",
                failure);
    return load_kernels();
  });
  m.set_python_module("torch_ops._support.registry");  // which registers the fakes
  try {
    define_box_cox(m);
    define_broadcast_args(m);
    define_broadcast_to(m);
    define_foreach_lerp(m);
    define_lerp(m);
    define_lerp_derivatives(m);
    define_lerp_inplace(m);
    define_fit(m);
    define_layer(m);
    define_stored_layer(m);
    define_select(m);
    define_yeo_johnson(m);
  } catch (const c10::Error& error) {
    failure = error.what_without_backtrace();
  }
}

}  // namespace myops

// All the C++ that differs between the supported torch releases.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>  // the dispatch guards, which 2.16 includes nowhere else
#include <torch/csrc/autograd/function.h>
#include <torch/library.h>
#include <torch/version.h>

namespace myops::compat {

// From torch 2.13 on, autograd nodes are held by intrusive_ptr, which destroys an object only when
// its last weak reference is gone. So Node calls release_saved() to free the saved tensors as soon
// as the last strong reference is. Earlier releases use shared_ptr, and need no such call.
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 13

struct Node : torch::autograd::Node {
  virtual void release_saved() = 0;

  void release_resources() override {
    release_saved();
    torch::autograd::Node::release_resources();
  }
};

template <class T, class... Arguments>
c10::intrusive_ptr<T> make_node(const Arguments&... arguments) {
  return c10::make_intrusive<T>(arguments...);
}

inline std::vector<at::Tag> inplace_tags() {
  return {at::Tag::inplace};
}

#else

struct Node : torch::autograd::Node {
  virtual void release_saved() = 0;
};

// deleteNode frees a long chain of nodes without recursion.
template <class T, class... Arguments>
std::shared_ptr<T> make_node(const Arguments&... arguments) {
  return std::shared_ptr<T>(new T(arguments...), torch::autograd::deleteNode);
}

inline std::vector<at::Tag> inplace_tags() {
  return {};
}

#endif

}  // namespace myops::compat

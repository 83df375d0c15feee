#include "memory.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/util/env.h>
#include <c10/util/strides.h>
#include <sys/mman.h>

namespace myops {

void check_storage(const at::TensorBase& tensor) {
  const size_t held = tensor.storage().nbytes();
  const size_t needed =
      tensor.is_contiguous()
          ? (tensor.storage_offset() + tensor.numel()) * tensor.itemsize()
          : at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                             tensor.storage_offset());
  TORCH_CHECK(needed <= held || tensor.numel() == 0, "a tensor needs ", needed,
              " bytes, but its storage holds ", held, "; it has been freed or resized");
}

void advise_huge_pages([[maybe_unused]] const at::TensorBase& fresh) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  static const bool enabled = c10::utils::check_env("TORCH_OPS_HUGE_PAGES").value_or(true);
  if (enabled && fresh.nbytes() >= 2 * kPage) {
    // The advice covers only pages that lie wholly inside the tensor. All of those are about to be
    // written, so no memory is wasted.
    const auto address = reinterpret_cast<uintptr_t>(fresh.const_data_ptr());
    const uintptr_t begin = (address + kPage - 1) & -kPage,
                    end = (address + fresh.nbytes()) & -kPage;
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
#endif
}

at::Tensor allocate_gradient(const at::Tensor& argument, const at::Tensor& result) {
  const at::ScalarType dtype = argument.scalar_type();
  // Going through the dispatcher would take as long as a small gradient's arithmetic.
  const bool has_own_layout =
      argument.sizes() == result.sizes() &&
      result.strides() != at::IntArrayRef(c10::contiguous_strides(result.sizes()));
  const at::Tensor gradient = has_own_layout
                                  ? at::empty_like(result, dtype)
                                  : at::Tensor(at::detail::empty_cpu(argument.sizes(), dtype));
  advise_huge_pages(gradient);
  return gradient;
}

}  // namespace myops

#include "memory.h"

#include <c10/util/env.h>
#include <sys/mman.h>

namespace myops {

void advise_huge_pages([[maybe_unused]] const at::TensorBase& fresh) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  static const bool enabled = c10::utils::check_env("TORCH_OPS_HUGE_PAGES").value_or(true);
  if (enabled && fresh.nbytes() >= 2 * kPage) {
    // Only pages that lie wholly inside the tensor, all of which is about to be written.
    const auto address = reinterpret_cast<uintptr_t>(fresh.const_data_ptr());
    const uintptr_t begin = (address + kPage - 1) & -kPage,
                    end = (address + fresh.nbytes()) & -kPage;
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace myops

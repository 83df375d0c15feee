// The column sums from which fit_box_cox takes a step. math/moments.h says what they are.
#include <ATen/EmptyTensor.h>

#include "curve.h"

namespace myops {
namespace {

const KernelRef kKernel("box_cox_moments");

Tensor moments_cpu(const Tensor& self, const Tensor& lambda1, const Tensor& lambda2,
                   const Tensor& center) {
  TORCH_CHECK(self.dim() == 2, "_box_cox_moments: self must be 2-D, got shape ", self.sizes());
  for (const Tensor* argument : {&self, &lambda1, &lambda2, &center}) {
    check_real("_box_cox_moments", "each argument", *argument);
    check_broadcasts_to_self("_box_cox_moments", "an argument", *argument, self);
  }
  const Tensor sums = at::detail::empty_cpu({8, self.size(1)}, at::kDouble);
  Plan({self, lambda1, lambda2, center}, sums.unbind()).run({kKernel, at::kDouble, /*grain=*/4096});
  return sums;
}

}  // namespace

void define_moments(torch::Library& m) {
  m.def("_box_cox_moments(Tensor self, Tensor lambda1, Tensor lambda2, Tensor center) -> Tensor");
  m.impl("_box_cox_moments", on_cpu(TORCH_FN(moments_cpu)));
}

}  // namespace myops

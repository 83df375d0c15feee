// The column sums from which a fit takes a step. math/moments.h says what they are.
#include <ATen/EmptyTensor.h>

#include "curve.h"

namespace myops {
namespace {

const KernelRef kBoxCox("box_cox_moments"), kYeoJohnson("yeo_johnson_moments");

// Without a shift, the transform is Yeo-Johnson.
Tensor moments_cpu(const Tensor& self, const Tensor& lambda1, const std::optional<Tensor>& shift,
                   const Tensor& center) {
  TORCH_CHECK(self.dim() == 2, "_moments: self must be 2-D, got shape ", self.sizes());
  const Tensor& lambda2 = shift ? *shift : center;  // which Yeo-Johnson's kernel does not read
  check_curve("_moments", self, {{"lambda1", lambda1}, {"shift", lambda2}, {"center", center}});
  // Rows that lie a power of two apart would all compete for the same sets of L1.
  const int64_t width = self.size(1), pitch = width % 256 == 0 ? width + 64 : width;
  const Tensor sums = at::detail::empty_strided_cpu({8, width}, {pitch, 1}, at::kDouble);
  Plan({self, lambda1, lambda2, center}, sums.unbind())
      .run({shift ? kBoxCox : kYeoJohnson, at::kDouble, /*grain=*/8192});
  return sums;
}

}  // namespace

void define_moments(torch::Library& m) {
  m.def("_moments(Tensor self, Tensor lambda1, Tensor? shift, Tensor center) -> Tensor");
  m.impl("_moments", on_cpu(TORCH_FN(moments_cpu)));
}

}  // namespace myops

// The operator broadcast_to, which copies a tensor to a larger shape.
#include <ATen/EmptyTensor.h>
#include <c10/util/safe_numerics.h>

#include "cpu/launch/memory.h"
#include "ops/support/shape_tensor.h"

namespace myops {
namespace broadcast_to_file {

const KernelRef kKernel("broadcast_to");

Tensor allocate(at::IntArrayRef shape, ScalarType dtype) {
  // An empty tensor has no bytes, but its strides could still overflow, so a size of 0 counts as 1.
  int64_t bytes = c10::elementSize(dtype);
  for (const int64_t size : shape) {
    TORCH_CHECK(!c10::mul_overflows(bytes, std::max<int64_t>(size, 1), &bytes),
                "broadcast_to: shape ", brief(shape), " is too large: its byte count overflows");
  }
  try {
    return at::detail::empty_cpu(shape, dtype);
  } catch (const c10::Error&) {
    C10_THROW_ERROR(OutOfMemoryError, c10::str("broadcast_to: cannot allocate ", bytes,
                                               " bytes of memory for shape ", brief(shape)));
  }
}

Tensor broadcast_to_cpu(const Tensor& self, at::IntArrayRef shape) {
  check_rank("broadcast_to", "self", self.dim());
  check_rank("broadcast_to", "shape", shape.size());
  const int64_t added = std::ssize(shape) - self.dim();
  at::DimVector sizes(shape);
  for (int64_t dim = 0; added >= 0 && dim < self.dim(); ++dim) {
    if (shape[added + dim] == -1) {
      sizes[added + dim] = self.size(dim);
    }
  }
  TORCH_CHECK(!has_negative(sizes) && at::is_expandable_to(self.sizes(), sizes),
              "broadcast_to: self of shape ", brief(self.sizes()), " does not broadcast to shape ",
              brief(shape));
  const Tensor result = allocate(sizes, self.scalar_type());
  advise_huge_pages(result);
  Plan({self}, result).run({kKernel, self.scalar_type(), /*grain=*/65536});
  return result;
}

Tensor broadcast_to_tensor_cpu(const Tensor& self, const Tensor& shape) {
  const at::DimVector sizes = read_shape("broadcast_to", "shape", shape);
  TORCH_CHECK(!has_negative(sizes), "broadcast_to: a shape tensor must have no negative size, got ",
              brief(at::IntArrayRef(sizes)));
  return broadcast_to_cpu(self, sizes);
}

// torch.jit.trace cannot record a list of sizes for an operator that is not torch's own, so it
// is given the same result in torch's operators.
Tensor broadcast_to_traced(const Tensor& self, at::IntArrayRef shape) {
  return self.expand(shape).clone(at::MemoryFormat::Contiguous);
}

// Both formulas are the identity, because autograd sums any gradient to its argument's shape, and
// `differentiable` expands any tangent to the result's shape.
Derivatives derivatives() {
  return {
      .name = "BroadcastToBackward",
      .reads = {{}},
      .backward = [](const Tensors& grads, const Arguments&, Needs) { return grads; },
      .jvp = [](const Tensors& tangents, const Arguments&) { return Tensors{tangents[0].clone()}; },
  };
}

}  // namespace broadcast_to_file

void define_broadcast_to(torch::Library& m) {
  using namespace broadcast_to_file;
  // support/numbers.h says why the tensor form comes first.
  define(m, "broadcast_to.Tensor(Tensor self, Tensor shape) -> Tensor",
         {at::Tag::dynamic_output_shape, at::Tag::cudagraph_unsafe});
  define(m, "broadcast_to(Tensor self, SymInt[] shape) -> Tensor");
  m.impl("broadcast_to", c10::DispatchKey::Tracer, TORCH_FN(broadcast_to_traced));
  m.impl("broadcast_to", on_cpu(TORCH_FN(broadcast_to_cpu)));
  m.impl("broadcast_to.Tensor", on_cpu(TORCH_FN(broadcast_to_tensor_cpu)));
  m.impl("broadcast_to", differentiable(derivatives()));
  m.impl("broadcast_to.Tensor", differentiable(derivatives()));
}

}  // namespace myops

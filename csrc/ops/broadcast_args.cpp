// The operator broadcast_args, which gives the shape to which two shapes broadcast.
#include <ATen/ops/tensor.h>

#include "ops/support/shape_tensor.h"

namespace myops {
namespace broadcast_args_file {

Tensor broadcast_args_cpu(const Tensor& shape1, const Tensor& shape2) {
  const at::DimVector sizes1 = read_shape("broadcast_args", "shape1", shape1);
  const at::DimVector sizes2 = read_shape("broadcast_args", "shape2", shape2);
  TORCH_CHECK(shape1.scalar_type() == shape2.scalar_type(),
              "broadcast_args: shape1 and shape2 must share a dtype, got ",
              name_of(shape1.scalar_type()), " and ", name_of(shape2.scalar_type()));
  const at::IntArrayRef a = sizes1, b = sizes2;
  TORCH_CHECK(!has_negative(a) && !has_negative(b), "broadcast_args: shape1 ", brief(a),
              " and shape2 ", brief(b), " must have no negative size");
  const auto shape = broadcast(a, b);
  TORCH_CHECK(shape, "broadcast_args: shape1 ", brief(a), " and shape2 ", brief(b),
              " do not broadcast");
  return at::tensor(at::IntArrayRef(*shape), shape1.options());
}

}  // namespace broadcast_args_file

void define_broadcast_args(torch::Library& m) {
  using namespace broadcast_args_file;
  // The operator reads its tensors on the host, which a CUDA graph cannot record.
  define(m, "broadcast_args", "(Tensor shape1, Tensor shape2) -> Tensor",
         {at::Tag::cudagraph_unsafe});
  m.impl("broadcast_args", on_cpu(TORCH_FN(broadcast_args_cpu)));
  m.impl("broadcast_args", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

}  // namespace myops

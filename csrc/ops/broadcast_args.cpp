// The operator broadcast_args, which gives the shape to which two shapes broadcast.
#include <ATen/EmptyTensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "ops/support/shape_tensor.h"

namespace myops {
namespace broadcast_args_file {

using Sizes = c10::SymIntArrayRef;

std::vector<c10::SymInt> broadcast_sizes(Sizes a, Sizes b) {
  check_rank("broadcast_args", "shape1", a.size());
  check_rank("broadcast_args", "shape2", b.size());
  const auto message = [&](const char* fault) {
    return c10::str("broadcast_args: shape1 ", brief(a), " and shape2 ", brief(b), fault);
  };
  for (const Sizes sizes : {a, b}) {
    for (const c10::SymInt& size : sizes) {
      TORCH_SYM_CHECK(size.sym_ge(0), message(" must have no negative size"));
    }
  }
  const auto shape = broadcast_symbolic(a, b, [&] { return message(" do not broadcast"); });
  return {shape.begin(), shape.end()};
}

Tensor as_int64(Sizes sizes) {
  if (c10::impl::dispatch_mode_enabled()) {
    // A tracer sees only operators, and would miss a write to memory.
    Tensors pieces;
    for (const c10::SymInt& size : sizes) {
      pieces.push_back(at::full({1}, size, at::kLong));
    }
    return pieces.empty() ? at::full({0}, 0, at::kLong) : at::cat(pieces);
  }
  const Tensor shape = at::detail::empty_cpu({std::ssize(sizes)}, at::kLong);
  std::ranges::copy(C10_AS_INTARRAYREF_SLOW(sizes), shape.mutable_data_ptr<int64_t>());
  return shape;
}

// Any other dtype is passed on, for the tensor form to refuse.
Tensor as_int64(const Tensor& shape) {
  return shape.scalar_type() == at::kInt ? shape.to(at::kLong) : shape;
}

Tensor broadcast_args_cpu(const Tensor& shape1, const Tensor& shape2) {
  const at::DimVector a = read_shape("broadcast_args", "shape1", shape1);
  const at::DimVector b = read_shape("broadcast_args", "shape2", shape2);
  TORCH_CHECK(shape1.scalar_type() == shape2.scalar_type(),
              "broadcast_args: shape1 and shape2 must share a dtype, got ",
              name_of(shape1.scalar_type()), " and ", name_of(shape2.scalar_type()));
  const std::vector<c10::SymInt> first(a.begin(), a.end()), second(b.begin(), b.end());
  return as_int64(broadcast_sizes(first, second)).to(shape1.scalar_type());
}

template <class Shape1, class Shape2>
Tensor with_lists(Shape1 shape1, Shape2 shape2) {
  static const auto op = find_op<decltype(broadcast_args_cpu)>("broadcast_args");
  return op.call(as_int64(shape1), as_int64(shape2));
}

template <class F>
void define_overload(torch::Library& m, const char* schema, F function) {
  const std::string name = define_composite(m, schema, function);
  // torch.jit.trace cannot record a list of sizes for an operator that is not torch's own.
  m.impl(name.c_str(), c10::DispatchKey::Tracer, function);
}

}  // namespace broadcast_args_file

void define_broadcast_args(torch::Library& m) {
  using namespace broadcast_args_file;
  // The operator reads its tensors on the host, which a CUDA graph cannot record.
  define(m, "broadcast_args(Tensor shape1, Tensor shape2) -> Tensor", {at::Tag::cudagraph_unsafe});
  m.impl("broadcast_args", on_cpu(TORCH_FN(broadcast_args_cpu)));
  m.impl("broadcast_args", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());

  define_overload(m, "broadcast_args.Tensor_List(Tensor shape1, SymInt[] shape2) -> Tensor",
                  with_lists<const Tensor&, Sizes>);
  define_overload(m, "broadcast_args.List_Tensor(SymInt[] shape1, Tensor shape2) -> Tensor",
                  with_lists<Sizes, const Tensor&>);
  define_overload(m, "broadcast_args.Sizes(SymInt[] shape1, SymInt[] shape2) -> SymInt[]",
                  broadcast_sizes);
  // Stored programs call this one by name. Python never chooses it, since Sizes comes first.
  define_overload(m, "broadcast_args.List(SymInt[] shape1, SymInt[] shape2) -> Tensor",
                  with_lists<Sizes, Sizes>);
}

}  // namespace myops

// The operator where, which is select with the condition lined up as in torch.where.
#include "ops/support/common.h"

namespace myops {
namespace where_file {

using at::Scalar;

// What the checks need to know of the arguments. They are made here, so that their errors do not
// name select.
class Operands {
 public:
  void add(const char*, const Scalar&) {}

  void add(const char* name, const Tensor& tensor) {
    TORCH_CHECK(tensor.defined(), "where: ", name, " must not be None");
    TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_quantized(), "where: ", name,
                " must be a strided tensor that is not quantized");
    check_rank("where", name, tensor.dim());
    shape_ = broadcast_symbolic(shape_, tensor.sym_sizes(), [&] {
      return c10::str("where: ", name, " of shape ", brief(tensor.sym_sizes()),
                      " does not broadcast with the shape ", brief(c10::SymIntArrayRef(shape_)),
                      " of the arguments before it");
    });
    if (tensor.dim() > 0 || !tensor.is_cpu()) {  // A 0-dim CPU tensor goes with any device.
      TORCH_CHECK(device_.value_or(tensor.device()) == tensor.device(),
                  "where: the tensors must be on one device, got ", *device_, " and ", name, " on ",
                  tensor.device());
      device_ = tensor.device();
    }
  }

  int64_t rank() const { return shape_.size(); }

 private:
  c10::SymDimVector shape_;
  std::optional<at::Device> device_;
};

// Checks the arguments, and gives the condition as many dimensions as the result has.
template <class Input, class Other>
Tensor lined_up(Tensor condition, const Input& input, const Other& other) {
  Operands operands;
  operands.add("condition", condition);
  operands.add("input", input);
  operands.add("other", other);
  TORCH_CHECK(condition.scalar_type() == at::kBool, "where: condition must be bool, got ",
              name_of(condition.scalar_type()), "; pass condition != 0");
  while (condition.dim() > 0 && condition.dim() < operands.rank()) {
    condition = condition.unsqueeze(0);
  }
  return condition;
}

// Each overload calls the overload of select that has the same name.
template <class Input, class Other>
void define_overload(torch::Library& m, const char* schema) {
  const std::string overload = torch::jit::parseSchema(schema).overload_name();
  const auto select =
      find_op<Tensor(const Tensor&, const Input&, const Other&)>("select", overload);
  define_composite(m, schema, [select](const Tensor& condition, const Input& x, const Other& y) {
    return select.call(lined_up(condition, x, y), x, y);
  });
}

}  // namespace where_file

void define_where(torch::Library& m) {
  using namespace where_file;
  define_overload<Tensor, Tensor>(m,
                                  "where(Tensor condition, Tensor input, Tensor other) -> Tensor");
  define_overload<Tensor, Scalar>(
      m, "where.ScalarOther(Tensor condition, Tensor input, Scalar other) -> Tensor");
  define_overload<Scalar, Tensor>(
      m, "where.ScalarSelf(Tensor condition, Scalar input, Tensor other) -> Tensor");
  define_overload<Scalar, Scalar>(
      m, "where.Scalar(Tensor condition, Scalar input, Scalar other) -> Tensor");
}

}  // namespace myops

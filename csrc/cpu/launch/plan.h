// From tensors to kernel calls: broadcasting, the result's layout, threads and sums.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernel_library.h"

namespace at {
struct TensorIterator;
}

namespace myops {

// A kernel, and what it needs beside its operands.
struct Task {
  const KernelRef& kernel;
  at::ScalarType compute;
  int64_t grain = 32768;  // the fewest elements that are worth a thread
  const void* parameters = nullptr;
};

// A tensor, or a number that every element shares. It must outlive the plan.
struct Input {
  Input(const at::Tensor& tensor, Role role = Role::Read) : tensor(&tensor), role(role) {}
  Input(const void* number, at::ScalarType dtype) : number(number), dtype(dtype) {}

  const at::Tensor* tensor = nullptr;
  const void* number = nullptr;
  at::ScalarType dtype = at::ScalarType::Undefined;
  Role role = Role::Read;
};

// The operands of one elementwise call, broadcast to one shape and ready to be shared among
// threads.
class Plan {
 public:
  // Allocates one output, laid out as torch's elementwise operators lay out theirs.
  Plan(at::ArrayRef<Input> inputs, at::ScalarType dtype);

  // Writes to the given outputs. The kernel skips one that is undefined. One that is smaller than
  // the inputs' broadcast shape must be contiguous, and is summed over the dimensions that it
  // lacks.
  Plan(at::ArrayRef<Input> inputs, at::TensorList outputs);

  at::Tensor result() && { return std::move(outputs_[0]); }

  void run(const Task& task);

  // Runs each plan with its task, all as one threaded job, so that many small tensors keep every
  // thread busy too. No plan may have a summed output.
  static void run_together(at::ArrayRef<Plan> plans, at::ArrayRef<Task> tasks);

 private:
  void plan_as_table(at::ArrayRef<Input> inputs, int64_t numel, int64_t width);
  void plan_by_iterator(at::ArrayRef<Input> inputs, const at::TensorIterator& iterator);
  template <class StridesOf>
  void add_operands(at::ArrayRef<Input> inputs, StridesOf strides_of);
  void choose_split();
  Loop loop(const Task& task) const;
  void run_slices(const Task& task, Loop loop, int64_t begin, int64_t end) const;

  // The operands are the inputs and then the outputs.
  const at::Tensor& output_of(int k) const {
    return outputs_[k + outputs_.size() - operands_.size()];
  }
  bool is_shared_sum(int k) const;
  int64_t count_chunks(const Task& task) const;
  at::Tensor redirect_to_totals(int k, int64_t rows);
  void run_with_sums(const Task& task);

  c10::SmallVector<at::Tensor, 3> outputs_;
  c10::SmallVector<Operand, kMaxOperands> operands_;
  c10::SmallVector<int64_t, 2 * kMaxOperands> strides_;  // operand by operand
  at::DimVector sizes_;
  int64_t numel_ = 0;
  // Dimension `split_` is cut into `slices_` runs of `slice_` indices, which the threads share out.
  int split_ = 0;
  int64_t slice_ = 1, slices_ = 1;
};

}  // namespace myops

#include "plan.h"

#include <ATen/EmptyTensor.h>
#include <ATen/TensorIterator.h>
#include <torch/csrc/stable/ops.h>

#include <span>

#include "memory.h"

namespace myops {

// This parallel_for is compiled into torch, so it always uses torch's threads. at::parallel_for is
// a template that would be compiled here: without OpenMP it would silently use one thread, and with
// another compiler's OpenMP it would start a second pool.
using torch::stable::parallel_for;

namespace plan_file {

using TensorRefs = c10::SmallVector<const at::Tensor*, kMaxOperands>;

// This is stricter than is_contiguous, which ignores the strides of dimensions of size 1. Those
// strides affect the layout that TensorIterator gives a result, and ours must be the same.
bool is_row_major(at::IntArrayRef sizes, at::IntArrayRef strides) {
  int64_t stride = 1;
  for (size_t dim = sizes.size(); dim-- > 0; stride *= sizes[dim]) {
    if (strides[dim] != stride) {
      return false;
    }
  }
  return true;
}

// Whether the first tensor has no gaps, as in channels_last, and each of the others is 0-dim or has
// the same strides. A shape with a size of 1 is left to TensorIterator, which picks that stride.
bool lie_alike(const TensorRefs& tensors) {
  const at::Tensor& first = *tensors[0];
  return first.is_non_overlapping_and_dense() &&
         std::ranges::all_of(first.sizes(), [](int64_t size) { return size > 1; }) &&
         std::ranges::all_of(tensors, [&](const at::Tensor* t) {
           return t->dim() == 0 || (t->sizes() == first.sizes() && t->strides() == first.strides());
         });
}

// Most calls work on a table: the first tensor is a dense [rows, width] array, and each of the
// others is such an array too, or one row, or one element. Returns that width, or 0 for any other
// call.
int64_t table_width(const TensorRefs& tensors) {
  const at::IntArrayRef shape = tensors[0]->sizes();
  const int64_t whole = tensors[0]->numel();
  int64_t width = whole;
  for (const at::Tensor* tensor : tensors) {
    const at::IntArrayRef sizes = tensor->sizes();
    if (sizes.size() > shape.size() || !std::equal(sizes.rbegin(), sizes.rend(), shape.rbegin()) ||
        !is_row_major(sizes, tensor->strides())) {
      return lie_alike(tensors) ? whole : 0;
    }
    if (const int64_t count = tensor->numel(); count != 1 && count != whole) {
      if (width != whole && width != count) {
        return 0;
      }
      width = count;
    }
  }
  return whole == 0 ? 0 : width;
}

// The outputs that exist come first, so that the loop writes in memory order.
TensorRefs tensors_of(at::TensorList outputs, at::ArrayRef<Input> inputs) {
  TensorRefs tensors;
  for (const at::Tensor& output : outputs) {
    if (output.defined()) {
      tensors.push_back(&output);
    }
  }
  for (const Input& input : inputs) {
    if (input.tensor) {
      tensors.push_back(input.tensor);
    }
  }
  return tensors;
}

// Has TensorIterator broadcast the tensors, order their dimensions by stride and merge those that
// it can. Given a dtype, it also allocates a result.
at::TensorIterator iterate(const TensorRefs& tensors, std::optional<at::ScalarType> result = {}) {
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false).set_check_mem_overlap(false);
  if (result) {
    config.declare_static_dtype_and_device(*result, at::kCPU).add_owned_output(at::Tensor());
  }
  for (const at::Tensor* tensor : tensors) {
    config.add_const_input(*tensor);
  }
  return config.build();
}

// Tensor::sum will not do, because its order of additions can depend on the number of threads.
void add_up_rows(const at::Tensor& totals, const at::Tensor& output) {
  double* first = totals.data_ptr<double>();
  const int64_t width = totals.size(1);
  for (int64_t row = 1; row < totals.size(0); ++row) {
    std::transform(first, first + width, first + row * width, first, std::plus());
  }
  output.copy_(totals.resize_(output.sizes()));  // Shrinking keeps the first row.
}

}  // namespace plan_file

Plan::Plan(at::ArrayRef<Input> inputs, at::ScalarType dtype) {
  using namespace plan_file;
  const TensorRefs tensors = tensors_of({}, inputs);
  if (const int64_t width = table_width(tensors)) {
    const at::Tensor& first = *tensors[0];
    outputs_.push_back(at::detail::empty_strided_cpu(first.sizes(), first.strides(), dtype));
    plan_as_table(inputs, first.numel(), width);
  } else {
    const at::TensorIterator iterator = iterate(tensors, dtype);
    outputs_.push_back(iterator.output());
    plan_by_iterator(inputs, iterator);
  }
  advise_huge_pages(outputs_[0]);
}

Plan::Plan(at::ArrayRef<Input> inputs, at::TensorList outputs)
    : outputs_(outputs.begin(), outputs.end()) {
  using namespace plan_file;
  const TensorRefs tensors = tensors_of(outputs, inputs);
  if (const int64_t width = table_width(tensors)) {
    plan_as_table(inputs, tensors[0]->numel(), width);
  } else {
    plan_by_iterator(inputs, iterate(tensors));
  }
}

// Building a TensorIterator takes longer than a small call's arithmetic.
void Plan::plan_as_table(at::ArrayRef<Input> inputs, int64_t numel, int64_t width) {
  numel_ = numel;
  sizes_.push_back(width);
  if (width != numel) {
    sizes_.push_back(numel / width);
  }
  add_operands(inputs, [&](const at::Tensor& tensor, int) {
    const int64_t step = tensor.numel() == 1 ? 0 : tensor.itemsize();
    return std::array{step, tensor.numel() == numel ? step * width : 0};
  });
}

void Plan::plan_by_iterator(at::ArrayRef<Input> inputs, const at::TensorIterator& iterator) {
  numel_ = iterator.numel();
  sizes_ = iterator.shape();
  add_operands(inputs, [&](const at::Tensor&, int position) { return iterator.strides(position); });
}

// strides_of(tensor, position) gives a tensor's strides in bytes, where `position` is its place in
// the list that tensors_of makes.
template <class StridesOf>
void Plan::add_operands(at::ArrayRef<Input> inputs, StridesOf strides_of) {
  const size_t count = inputs.size() + outputs_.size(), ndim = sizes_.size();
  TORCH_INTERNAL_ASSERT(count <= kMaxOperands && (ndim <= kMaxDims || numel_ == 0));
  operands_.resize(count);
  strides_.resize(count * ndim);
  int position = 0;
  const auto set = [&](size_t k, const void* data, at::ScalarType dtype, Role role) {
    char* first = const_cast<char*>(static_cast<const char*>(data));
    operands_[k] = {.data = first,
                    .dtype = dtype,
                    .itemsize = static_cast<uint8_t>(c10::elementSize(dtype)),
                    .role = role,
                    .origin = first};
  };
  const auto set_tensor = [&](size_t k, const at::Tensor& tensor, Role role) {
    check_storage(tensor);
    // Asking for mutable data makes a copy-on-write tensor copy itself, so only an output does.
    const bool is_output = role == Role::Write || role == Role::Sum;
    set(k, is_output ? tensor.mutable_data_ptr() : tensor.const_data_ptr(), tensor.scalar_type(),
        role);
    std::copy_n(strides_of(tensor, position++).begin(), ndim, strides_.begin() + k * ndim);
  };
  // The outputs come first, because such a copy moves the data, and an input may be a view of it.
  for (size_t k = inputs.size(); const at::Tensor& output : outputs_) {
    if (output.defined()) {
      set_tensor(k++, output, output.numel() == numel_ ? Role::Write : Role::Sum);
    } else {
      set(k++, nullptr, at::kByte, Role::Read);
    }
  }
  for (size_t k = 0; const Input& input : inputs) {
    if (input.tensor) {
      set_tensor(k++, *input.tensor, input.role);
    } else {
      set(k++, input.number, input.dtype, Role::Read);
    }
  }
  choose_split();
}

// The threads split the dimension that gives the most slices. A slice of the innermost dimension is
// long, so that the kernel's vectors stay full.
void Plan::choose_split() {
  constexpr int64_t kInnerSlice = 1024;
  for (int dim = 0; dim < std::ssize(sizes_); ++dim) {
    const int64_t slice = dim == 0 ? kInnerSlice : 1, slices = (sizes_[dim] + slice - 1) / slice;
    if (dim == 0 || slices >= slices_) {
      split_ = dim;
      slice_ = slice;
      slices_ = slices;
    }
  }
}

Loop Plan::loop(const Task& task) const {
  Loop loop;
  loop.ndim = sizes_.size();
  for (const Operand& operand : operands_) {
    loop.operands[loop.count] = operand;
    loop.operands[loop.count].strides = &strides_[loop.count * loop.ndim];
    ++loop.count;
  }
  loop.compute = task.compute;
  loop.parameters = task.parameters;
  return loop;
}

void Plan::run_slices(const Task& task, Loop loop, int64_t begin, int64_t end) const {
  if (begin < end) {
    at::DimVector sizes = sizes_;
    sizes[split_] = std::min(end * slice_, sizes_[split_]) - begin * slice_;
    loop.sizes = sizes.data();
    for (int k = 0; k < loop.count; ++k) {
      loop.operands[k].data += begin * slice_ * loop.operands[k].strides[split_];
    }
    task.kernel.get()(loop);
  }
}

void Plan::run(const Task& task) {
  if (std::ranges::any_of(operands_, [](const Operand& o) { return o.role == Role::Sum; })) {
    run_with_sums(task);
  } else if (numel_ > task.grain) {
    run_together(*this, task);
  } else if (numel_ > 0) {
    run_slices(task, loop(task), 0, slices_);
  }
}

void Plan::run_together(at::ArrayRef<Plan> plans, at::ArrayRef<Task> tasks) {
  int64_t total = 0;
  for (const Plan& plan : plans) {
    total += plan.numel_;
  }
  // The plans' elements are numbered one after another. A thread gets a range of those numbers, and
  // runs the matching share of the slices of each plan that the range touches.
  parallel_for(0, total, total ? tasks[0].grain : 1, [&](int64_t begin, int64_t end) {
    for (size_t i = 0; i < plans.size() && end > 0; ++i) {
      const Plan& plan = plans[i];
      if (begin < plan.numel_ && plan.numel_ > 0) {
        const auto slice_at = [&](int64_t element) {
          const double share = double(std::clamp<int64_t>(element, 0, plan.numel_)) / plan.numel_;
          return static_cast<int64_t>(share * plan.slices_);
        };
        plan.run_slices(tasks[i], plan.loop(tasks[i]), slice_at(begin), slice_at(end));
      }
      begin -= plan.numel_;
      end -= plan.numel_;
    }
  });
}

// Whether different slices add to the same elements of operand k.
bool Plan::is_shared_sum(int k) const {
  return operands_[k].role == Role::Sum && strides_[k * sizes_.size() + split_] == 0;
}

// The count follows from the shapes alone, so the sums do not depend on the number of threads.
int64_t Plan::count_chunks(const Task& task) const {
  constexpr int64_t kMostChunks = 64;
  constexpr int64_t kElementsPerSum = 32;  // keeps the chunks' totals far smaller than the input
  int64_t chunks = std::min({kMostChunks, slices_, numel_ / (2 * task.grain)});
  for (int k = 0; k < std::ssize(operands_); ++k) {
    if (is_shared_sum(k) && numel_ > 0) {
      chunks = std::min(chunks, numel_ / (kElementsPerSum * output_of(k).numel()));
    }
  }
  return std::bit_floor(uint64_t(std::max<int64_t>(chunks, 1)));
}

// Has the kernel add to float64 totals in place of operand k. Returns them, as rows of zeros.
at::Tensor Plan::redirect_to_totals(int k, int64_t rows) {
  const at::Tensor totals = at::detail::empty_cpu({rows, output_of(k).numel()}, at::kDouble);
  std::fill_n(totals.data_ptr<double>(), totals.numel(), 0);
  for (int64_t& stride : std::span(strides_).subspan(k * sizes_.size(), sizes_.size())) {
    stride = stride / operands_[k].itemsize * sizeof(double);
  }
  operands_[k] = {static_cast<char*>(totals.data_ptr()), nullptr, at::kDouble, sizeof(double),
                  Role::Sum};
  return totals;
}

// The threads share out chunks of slices. Where several chunks would add to the same element, each
// gets a row of totals of its own.
void Plan::run_with_sums(const Task& task) {
  const int64_t chunks = count_chunks(task);
  std::array<at::Tensor, kMaxOperands> totals;
  for (int k = 0; k < std::ssize(operands_); ++k) {
    if (operands_[k].role == Role::Sum) {
      totals[k] = redirect_to_totals(k, is_shared_sum(k) ? chunks : 1);
    }
  }
  parallel_for(0, numel_ > 0 ? chunks : 0, 1, [&](int64_t begin, int64_t end) {
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      Loop part = loop(task);
      for (int k = 0; k < part.count; ++k) {
        part.operands[k].data += is_shared_sum(k) ? chunk * totals[k].size(1) * sizeof(double) : 0;
      }
      run_slices(task, part, slices_ * chunk / chunks, slices_ * (chunk + 1) / chunks);
    }
  });
  for (int k = 0; k < std::ssize(operands_); ++k) {
    if (totals[k].defined()) {
      plan_file::add_up_rows(totals[k], output_of(k));
    }
  }
}

}  // namespace myops

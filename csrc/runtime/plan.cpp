#include "plan.h"

#include <ATen/EmptyTensor.h>
#include <ATen/TensorIterator.h>
#include <torch/csrc/stable/ops.h>

#include "memory.h"

namespace myops {
namespace {

// This one runs inside torch. at::parallel_for is inlined here, where it would be silently serial
// without OpenMP, and would use a second pool with another compiler's OpenMP.
using torch::stable::parallel_for;

// Contiguous, also in the strides of dimensions of size 1, which steer TensorIterator's layout.
bool is_row_major(at::IntArrayRef sizes, at::IntArrayRef strides) {
  int64_t stride = 1;
  for (size_t dim = sizes.size(); dim-- > 0; stride *= sizes[dim]) {
    if (strides[dim] != stride) {
      return false;
    }
  }
  return true;
}

// The width of a table of which each tensor is the whole, one row or one element, where the first
// is the whole. 0 if there is no such table.
int64_t table_width(at::ArrayRef<const at::Tensor*> tensors) {
  const at::IntArrayRef shape = tensors[0]->sizes();
  const int64_t whole = tensors[0]->numel();
  int64_t width = whole;
  for (const at::Tensor* tensor : tensors) {
    const at::IntArrayRef sizes = tensor->sizes();
    if (sizes.size() > shape.size() || !std::equal(sizes.rbegin(), sizes.rend(), shape.rbegin()) ||
        !is_row_major(sizes, tensor->strides())) {
      return 0;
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

}  // namespace

Plan::Plan(at::ArrayRef<Input> inputs, at::ScalarType dtype) : outputs_(1) {
  set_up(inputs, dtype);
  advise_huge_pages(outputs_[0]);
}

Plan::Plan(at::ArrayRef<Input> inputs, at::TensorList outputs)
    : outputs_(outputs.begin(), outputs.end()) {
  set_up(inputs, at::ScalarType::Undefined);
}

void Plan::set_up(at::ArrayRef<Input> inputs, at::ScalarType dtype) {
  const bool allocates = dtype != at::ScalarType::Undefined;
  // The outputs come first, so that the loop writes in memory order.
  c10::SmallVector<const at::Tensor*, kMaxOperands> tensors;
  for (const at::Tensor& output : outputs_) {
    if (output.defined()) {
      tensors.push_back(&output);
    }
  }
  int next = allocates ? 1 : tensors.size();
  for (const Input& input : inputs) {
    if (input.tensor) {
      tensors.push_back(input.tensor);
    }
  }

  // Building a TensorIterator takes longer than a small call's arithmetic.
  std::optional<at::TensorIterator> iterator;
  if (const int64_t width = table_width(tensors)) {
    if (allocates) {
      outputs_[0] = at::detail::empty_cpu(tensors[0]->sizes(), dtype);
    }
    numel_ = tensors[0]->numel();
    sizes_.push_back(width);
    if (width != numel_) {
      sizes_.push_back(numel_ / width);
    }
  } else {
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).set_check_mem_overlap(false);
    if (allocates) {
      config.declare_static_dtype_and_device(dtype, at::kCPU).add_output(outputs_[0]);
    }
    for (const at::Tensor* tensor : tensors) {
      config.add_const_input(*tensor);
    }
    iterator.emplace().build(config);
    if (allocates) {
      outputs_[0] = iterator->output();
    }
    numel_ = iterator->numel();
    sizes_ = iterator->shape();
  }

  const auto add = [&](const at::Tensor& tensor, Role role, int index) {
    const int64_t step = tensor.numel() == 1 ? 0 : tensor.itemsize();
    const int64_t strides[] = {step, tensor.numel() == numel_ ? step * sizes_[0] : 0};
    add_operand(tensor, role,
                iterator ? iterator->strides(index) : at::IntArrayRef(strides, sizes_.size()));
  };
  const auto add_fixed = [&](const void* data, at::ScalarType type) {
    operands_.push_back({const_cast<char*>(static_cast<const char*>(data)), nullptr, type,
                         static_cast<uint8_t>(c10::elementSize(type)), Role::Read});
    strides_.append(sizes_.size(), 0);
  };
  for (const Input& input : inputs) {
    input.tensor ? add(*input.tensor, Role::Read, next++) : add_fixed(input.number, input.dtype);
  }
  next = 0;
  for (const at::Tensor& output : outputs_) {
    output.defined() ? add(output, output.numel() == numel_ ? Role::Write : Role::Sum, next++)
                     : add_fixed(nullptr, at::kByte);
  }
  choose_split();
}

void Plan::add_operand(const at::Tensor& tensor, Role role, at::IntArrayRef strides) {
  // Only a write may ask for mutable data, which makes a copy-on-write tensor copy.
  void* data =
      role == Role::Read ? const_cast<void*>(tensor.const_data_ptr()) : tensor.mutable_data_ptr();
  operands_.push_back({static_cast<char*>(data), nullptr, tensor.scalar_type(),
                       static_cast<uint8_t>(tensor.itemsize()), role});
  strides_.append(strides.begin(), strides.end());
}

// The dimension with the most slices. The innermost is cut coarsely, to keep its vectors full.
void Plan::choose_split() {
  for (int dim = 0; dim < std::ssize(sizes_); ++dim) {
    const int64_t slice = dim == 0 ? 1024 : 1, slices = (sizes_[dim] + slice - 1) / slice;
    if (dim == 0 || slices >= slices_) {
      split_ = dim, slice_ = slice, slices_ = slices;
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
  loop.eps = task.eps;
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

// The work is cut into chunks by shape alone, so the sums do not depend on the thread count. They
// are kept in float64, with a copy for each chunk where chunks would meet in them.
void Plan::run_with_sums(const Task& task) {
  const int first = operands_.size() - outputs_.size(), ndim = sizes_.size();
  const auto is_sum = [&](int k) { return operands_[k].role == Role::Sum; };
  const auto is_shared = [&](int k) { return is_sum(k) && strides_[k * ndim + split_] == 0; };

  int64_t chunks = std::min({int64_t(64), slices_, numel_ / (2 * task.grain)});
  for (int k = first; k < std::ssize(operands_); ++k) {
    if (is_shared(k) && numel_ > 0) {  // keep the copies far smaller than the input
      chunks = std::min(chunks, numel_ / (32 * outputs_[k - first].numel()));
    }
  }
  chunks = std::bit_floor(uint64_t(std::max<int64_t>(chunks, 1)));

  std::array<at::Tensor, kMaxOperands> sums;
  for (int k = first; k < std::ssize(operands_); ++k) {
    if (is_sum(k)) {
      Operand& operand = operands_[k];
      sums[k] = at::detail::empty_cpu({is_shared(k) ? chunks : 1, outputs_[k - first].numel()},
                                      at::kDouble);
      sums[k].zero_();
      for (int dim = 0; dim < ndim; ++dim) {
        strides_[k * ndim + dim] = strides_[k * ndim + dim] / operand.itemsize * sizeof(double);
      }
      operand = {static_cast<char*>(sums[k].data_ptr()), nullptr, at::kDouble, sizeof(double),
                 Role::Sum};
    }
  }
  parallel_for(0, numel_ > 0 ? chunks : 0, 1, [&](int64_t begin, int64_t end) {
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      Loop part = loop(task);
      for (int k = first; k < part.count; ++k) {
        part.operands[k].data += is_shared(k) ? chunk * sums[k].size(1) * sizeof(double) : 0;
      }
      run_slices(task, part, slices_ * chunk / chunks, slices_ * (chunk + 1) / chunks);
    }
  });
  for (int k = first; k < std::ssize(operands_); ++k) {
    if (is_sum(k)) {
      // Not Tensor::sum, whose order of additions can follow the thread count.
      const int64_t size = sums[k].size(1);
      double* total = sums[k].data_ptr<double>();
      for (int64_t copy = 1; copy < sums[k].size(0); ++copy) {
        std::transform(total, total + size, total + copy * size, total, std::plus());
      }
      outputs_[k - first].copy_(sums[k][0].view(outputs_[k - first].sizes()));
    }
  }
}

}  // namespace myops

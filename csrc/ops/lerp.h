// What the files of the lerp operators share.
#pragma once

#include "ops/support/common.h"

namespace myops {

inline const KernelRef kLerpKernel("lerp");

// The weight of either overload. A number keeps its precision until the kernel converts it.
class Weight {
 public:
  Weight(const Tensor& tensor) : tensor_(&tensor) {}
  Weight(const at::Scalar& number) : number_(&number) {}

  // One of these two is null.
  const Tensor* tensor() const { return tensor_; }
  const at::Scalar* number() const { return number_; }

  bool is_complex() const { return tensor_ ? tensor_->is_complex() : number_->isComplex(); }

  Input input() const {
    if (tensor_) {
      return *tensor_;
    }
    // A complex double starts with its real part, so a real number is read from the same address.
    value_ = number_->toComplexDouble();
    return {&value_, is_complex() ? at::kComplexDouble : at::kDouble};
  }

 private:
  const Tensor* tensor_ = nullptr;
  const at::Scalar* number_ = nullptr;
  mutable c10::complex<double> value_;
};

// Checks the dtypes and returns the promoted one.
ScalarType lerp_dtype(std::string_view op, const Tensor& self, const Tensor& end,
                      const Weight& weight);

// Checks the arguments of an update of self, and returns the compute dtype.
ScalarType check_update(std::string_view op, const Tensor& self, const Tensor& end,
                        const Weight& weight);

Derivatives lerp_derivatives();

// These call the operator through the dispatcher, so autograd and tracers see the call.
Tensor lerp(const Tensor& self, const Tensor& end, const Tensor& weight);
Tensor lerp(const Tensor& self, const Tensor& end, const at::Scalar& weight);

}  // namespace myops

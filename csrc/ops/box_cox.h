// What the files of box_cox and inv_box_cox share.
#pragma once

#include "autograd/fused_backward.h"
#include "curve.h"

namespace myops {

using OptionalTensor = std::optional<Tensor>;

inline constexpr FusedBackward kBoxCoxBackward("_box_cox_backward", 3);
inline constexpr FusedBackward kInvBoxCoxBackward("_inv_box_cox_backward", 3);

// Through the dispatcher.
Tensor box_cox(const Tensor& self, const Tensor& lambda1, const OptionalTensor& lambda2,
               std::optional<double> eps);
Tensor inv_box_cox(const Tensor& self, const Tensor& lambda1, const OptionalTensor& lambda2,
                   std::optional<double> eps);

// The derivatives of the backward operators.
Derivatives box_cox_second_order();
Derivatives inv_box_cox_second_order();

}  // namespace myops

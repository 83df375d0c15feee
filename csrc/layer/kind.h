// The choices that a layer's operators take as integers. The Python enums of these names have the
// same numbers, and exported programs store them.
#pragma once

namespace myops {

enum class Kind { BoxCox = 0, YeoJohnson = 1 };

enum class Direction { Forward = 0, Inverse = 1 };

}  // namespace myops

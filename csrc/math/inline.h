#pragma once

// A vector of several registers stays in them only if no call is left in its way.
#define MYOPS_INLINE [[gnu::always_inline]] inline
#define MYOPS_INLINE_LAMBDA __attribute__((always_inline))

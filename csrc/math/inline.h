#pragma once

// Inlining is forced, because a vector of several registers goes through memory at every call.
#define MYOPS_INLINE [[gnu::always_inline]] inline
#define MYOPS_INLINE_LAMBDA __attribute__((always_inline))

#pragma once

// A call spills every vector register, so the inliner's size limits must not apply to fast paths.
// Without optimisation, as in a debugger or a long run of the fuzzer, inlining only slows the
// build.
#ifdef __OPTIMIZE__
#define TEGULA_INLINE [[gnu::always_inline]] inline
#define TEGULA_INLINE_LAMBDA __attribute__((always_inline))
#else
#define TEGULA_INLINE inline
#define TEGULA_INLINE_LAMBDA
#endif
// Slow paths are compiled once per file rather than once per use.
#define TEGULA_OUTLINE [[gnu::noinline, maybe_unused]] static

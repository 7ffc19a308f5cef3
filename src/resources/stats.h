// The writing side of `stats()` and `NoCompile`.
#pragma once

#include <cstdint>

namespace tegula {

void count_compiles(int64_t count);
void count_cache_hits(int64_t count);
void count_launches(int64_t count);

/// False if a `NoCompile` lives on this thread.
bool is_compile_allowed();
void require_compile_allowed();

}  // namespace tegula

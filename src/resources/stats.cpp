#include "resources/stats.h"

#include <atomic>

#include "support/fail.h"
#include "tegula/runtime.h"

namespace tegula {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;
std::atomic<int64_t> compiles, cache_hits, launches;
thread_local int no_compile_depth = 0;

}  // namespace

void count_compiles(int64_t count) { compiles.fetch_add(count, relaxed); }
void count_cache_hits(int64_t count) { cache_hits.fetch_add(count, relaxed); }
void count_launches(int64_t count) { launches.fetch_add(count, relaxed); }

Stats stats() { return {compiles.load(relaxed), cache_hits.load(relaxed), launches.load(relaxed)}; }

NoCompile::NoCompile() { ++no_compile_depth; }
NoCompile::~NoCompile() { --no_compile_depth; }

bool is_compile_allowed() { return no_compile_depth <= 0; }

void require_compile_allowed() {
  if (is_compile_allowed()) return;
  fail(ErrorKind::Compile,
       "[no_compile] this call needs a kernel that is not in the cache. Make the same call once "
       "outside no_compile first.");
}

}  // namespace tegula

// The C interface. This file is compiled once for each instruction set, into its own library.
#include "forward.h"
#include "input_gradient.h"
#include "weight_gradient.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

// Returns whether there was enough memory.
static bool run(const Problem& p, void (*c4)(const Problem&), void (*d4)(const Problem&)) {
  try {
    (p.order == C4::kOrder ? c4 : d4)(p);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

EXPORT bool filtra_forward(const Problem* p) { return run(*p, forward<C4>, forward<D4>); }

EXPORT bool filtra_input_gradient(const Problem* p) {
  return run(*p, input_gradient<C4>, input_gradient<D4>);
}

EXPORT bool filtra_weight_gradient(const Problem* p) {
  return run(*p, weight_gradient<C4>, weight_gradient<D4>);
}

// The floats in the widest vector that this processor can run. Ask the portable build.
EXPORT int filtra_widest_lanes() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return __builtin_cpu_supports("avx512f") ? 16 : 8;
#endif
  return 4;
}

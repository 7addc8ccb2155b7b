// The C interface. This file is compiled once for each instruction set, into its own library.
#include "batch_norm.h"
#include "forward.h"
#include "input_gradient.h"
#include "max_pool.h"
#include "one_pixel.h"
#include "resample.h"
#include "weight_gradient.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

// Returns whether there was enough memory.
template <class Call>
static bool run(void (*pass)(const Call&), const Call* p) {
  try {
    pass(*p);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

EXPORT bool filtra_pack(const Convolving* p) { return run(pack, p); }
EXPORT bool filtra_forward(const Convolving* p) {
  const bool is_one_pixel = p->batch * p->output.pixels() == 1;
  return run(is_one_pixel ? forward_one_pixel : forward, p);
}
EXPORT bool filtra_input_gradient(const Convolving* p) { return run(input_gradient, p); }
EXPORT bool filtra_weight_gradient(const Convolving* p) { return run(weight_gradient, p); }
EXPORT bool filtra_max_pool(const Pooling* p) { return run(max_pool, p); }
EXPORT bool filtra_batch_norm(const Normalising* p) { return run(batch_norm, p); }
EXPORT bool filtra_resample(const Resampling* p) { return run(resample<kForward>, p); }
EXPORT bool filtra_resample_gradient(const Resampling* p) { return run(resample<kBackward>, p); }

EXPORT Index filtra_packed_floats(const Tables* plan) { return Chunks(*plan).floats(); }

EXPORT void filtra_use_threads(const OpenMp* runtime) { open_mp = *runtime; }

// The floats in the widest vector that this processor can run. Ask the narrowest build.
EXPORT int filtra_widest_lanes() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return __builtin_cpu_supports("avx512f") ? 16 : 8;
#endif
  return 4;
}

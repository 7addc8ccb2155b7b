// Threads and their scratch memory.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>
#include <system_error>
#include <thread>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "blocks.h"

// Uninitialised floats on a cache-line boundary. Growing discards the contents.
class Buffer {
 public:
  float* reserve(Index count) {
    if (count > capacity_ || !data_) {
      data_.reset();
      data_.reset(static_cast<float*>(::operator new(count * sizeof(float), kAlignment)));
      capacity_ = count;
    }
    return data_.get();
  }

  const float* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{kLineFloats * sizeof(float)};
  struct Release {
    void operator()(float* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<float, Release> data_;
  Index capacity_ = 0;
};

// Calls body(task, scratch) for each task, with one Scratch per thread. A thread starts on the
// share of a batch that torch's operators give it too, which is still in its cache. Then it helps
// the others, so a result must not depend on the thread.
template <class Scratch, class Body>
void for_each_task(Index tasks, Index threads, const Body& body) {
  std::vector<std::atomic<Index>> taken(threads);
  std::atomic<bool> out_of_memory{false};
  const auto work = [&](Index thread) {
    try {
      Scratch scratch;
      for (Index turn = 0; turn < threads; ++turn) {
        const Index owner = (thread + turn) % threads;
        const Range own = share(tasks, threads, owner);
        for (Index task; (task = own.begin + taken[owner]++) < own.end;) body(task, scratch);
      }
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  };
  if (std::min(tasks, threads) <= 1) {
    work(0);
  } else {
#ifdef _OPENMP
    // The whole team even for few tasks: libgomp ends the threads that a smaller team leaves out.
#pragma omp parallel num_threads(int(threads))
    work(omp_get_thread_num());
#else
    std::vector<std::thread> others;
    others.reserve(threads);
    try {
      for (Index thread = 1; thread < std::min(tasks, threads); ++thread)
        others.emplace_back(work, thread);
    } catch (const std::system_error&) {
      // The threads that did start take over the tasks.
    }
    work(0);
    for (std::thread& other : others) other.join();
#endif
  }
  if (out_of_memory) throw std::bad_alloc();
}

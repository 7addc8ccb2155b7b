// Threads and their scratch memory.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>
#include <system_error>
#include <thread>
#include <vector>

#include "simd.h"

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

 private:
  static constexpr std::align_val_t kAlignment{kLineFloats * sizeof(float)};
  struct Release {
    void operator()(float* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<float, Release> data_;
  Index capacity_ = 0;
};

// Calls body(task, scratch) for each task, with one Scratch per thread. Tasks go to whichever
// thread is free, so a result must not depend on which one that is.
template <class Scratch, class Body>
void for_each_task(Index tasks, Index threads, const Body& body) {
  std::atomic<Index> next{0};
  std::atomic<bool> out_of_memory{false};
  const auto work = [&] {
    try {
      Scratch scratch;
      for (Index task = next++; task < tasks; task = next++) body(task, scratch);
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  };
  if (std::min(tasks, threads) <= 1) {
    work();
  } else {
#ifdef _OPENMP
    // The whole team even for few tasks: libgomp ends the threads that a smaller team leaves out.
#pragma omp parallel num_threads(int(threads))
    work();
#else
    std::vector<std::thread> others;
    others.reserve(threads);
    try {
      while (Index(others.size()) + 1 < std::min(tasks, threads)) others.emplace_back(work);
    } catch (const std::system_error&) {
      // The threads that did start take over the tasks.
    }
    work();
    for (std::thread& other : others) other.join();
#endif
  }
  if (out_of_memory) throw std::bad_alloc();
}

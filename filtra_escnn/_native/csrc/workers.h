// Threads and their scratch memory.
#pragma once

#include <stdlib.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>
#include <vector>

#include "blocks.h"

// Uninitialised floats on a cache-line boundary. Growing discards the contents.
class Buffer {
 public:
  float* reserve(Index count) {
    if (count > capacity_ || !data_) {
      data_.reset();
      void* memory;  // Aligned `new` would need macOS 10.13 or later, and Python targets 10.9.
      if (posix_memalign(&memory, kLineFloats * sizeof(float), count * sizeof(float)))
        throw std::bad_alloc();
      data_.reset(static_cast<float*>(memory));
      capacity_ = count;
    }
    return data_.get();
  }

  const float* data() const { return data_.get(); }

 private:
  struct Release {
    void operator()(float* data) const { free(data); }
  };
  std::unique_ptr<float, Release> data_;
  Index capacity_ = 0;
};

// Functions of the OpenMP runtime that torch has loaded. A second runtime's threads would compete
// with torch's, so this library links none. Until it is given these, it runs on one thread.
struct OpenMp {
  void (*parallel)(void (*work)(void*), void* argument, unsigned threads, unsigned flags);
  int (*thread_number)();
  int (*team_size)();
};
inline OpenMp open_mp;

// Calls work(thread) at once for each of these threads that the runtime can supply.
template <class Work>
void in_parallel(Index threads, const Work& work) {
  auto member = [&] {
    if (const Index thread = open_mp.thread_number(); thread < threads) work(thread);
  };
  // The whole team, even if only some work: libgomp ends the threads that a smaller one leaves out.
  open_mp.parallel([](void* self) { (*static_cast<decltype(member)*>(self))(); }, &member,
                   std::max<Index>(threads, open_mp.team_size()), 0);
}

struct NoScratch {};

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
  if (std::min(tasks, threads) > 1 && open_mp.parallel) in_parallel(threads, work);
  else work(0);
  if (out_of_memory) throw std::bad_alloc();
}

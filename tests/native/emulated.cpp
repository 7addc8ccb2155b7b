// Runs a library's functions for emulated.py. A request is three counts, a function's name, a
// memory image that starts with the argument, and the places of the offsets in it that stand for
// pointers. The answer is the function's result and the image.
#include <dlfcn.h>
#include <omp.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

extern "C" void GOMP_parallel(void (*)(void*), void*, unsigned, unsigned);

template <class Container>
bool receive(Container& into) {
  return std::fread(into.data(), sizeof into[0], into.size(), stdin) == into.size();
}

int main(int, char** arguments) {
  void* library = dlopen(arguments[1], RTLD_NOW);
  if (!library) return std::fputs(dlerror(), stderr), 1;
  const auto call = [&](const std::string& name, void* argument) {
    return reinterpret_cast<std::int64_t (*)(void*)>(dlsym(library, name.c_str()))(argument);
  };
  void* open_mp[] = {(void*)GOMP_parallel, (void*)omp_get_thread_num, (void*)omp_get_max_threads};
  call("filtra_use_threads", open_mp);

  for (std::vector<std::int64_t> counts(3); receive(counts);) {
    std::string name(counts[0], ' ');
    std::vector<std::intptr_t> image(counts[1]), pointers(counts[2]);
    if (!receive(name) || !receive(image) || !receive(pointers)) return 1;
    for (const auto place : pointers) image[place] += reinterpret_cast<std::intptr_t>(image.data());
    const std::int64_t result = call(name, image.data());
    std::fwrite(&result, sizeof result, 1, stdout);
    std::fwrite(image.data(), sizeof image[0], image.size(), stdout);
    std::fflush(stdout);
  }
}

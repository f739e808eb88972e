// Which cores a call's helper threads may run on.
//
// With OMP_PROC_BIND, OpenMP binds the main thread to the first of its places when torch loads, and
// new threads inherit that. The places together are the cores that the process was given.
#pragma once

#include <pthread.h>

#ifdef __linux__
#include <sched.h>

#include <vector>

// Null unless the process has an OpenMP runtime.
extern "C" {
[[gnu::weak]] int omp_get_num_places();
[[gnu::weak]] int omp_get_place_num_procs(int place);
[[gnu::weak]] void omp_get_place_proc_ids(int place, int* ids);
}

namespace cpu {

inline void add_place(cpu_set_t& cores, int place) {
  std::vector<int> ids(omp_get_place_num_procs(place));
  omp_get_place_proc_ids(place, ids.data());
  for (const int id : ids) CPU_SET(id, &cores);
}

// Any other affinity than the first place is the caller's own choice, and is inherited as usual.
inline void undo_openmp_binding(pthread_attr_t& attributes) {
  const int places = omp_get_num_places ? omp_get_num_places() : 0;
  cpu_set_t own, cores;
  if (places < 2 || sched_getaffinity(0, sizeof(own), &own) != 0) return;
  CPU_ZERO(&cores);
  add_place(cores, 0);
  if (!CPU_EQUAL(&own, &cores)) return;
  for (int place = 1; place < places; ++place) add_place(cores, place);
  pthread_attr_setaffinity_np(&attributes, sizeof(cores), &cores);
}

}  // namespace cpu
#else
namespace cpu {

inline void undo_openmp_binding(pthread_attr_t&) {}

}  // namespace cpu
#endif

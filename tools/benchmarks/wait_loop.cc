// For footprint.py: the cheapest wait that the shim wraps.
#include <semaphore.h>

#include "proto/clock.h"

// Returns the nanoseconds that one took.
extern "C" double TimeWaits(int count) {
  sem_t semaphore;
  sem_init(&semaphore, 0, count);
  const uint64_t begin_ns = stallwatch::NowNs();
  for (int wait = 0; wait < count; ++wait) sem_wait(&semaphore);
  return static_cast<double>(stallwatch::NowNs() - begin_ns) / count;
}

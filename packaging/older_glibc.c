// What Debian's static libraries take from a newer glibc than the one that a release is linked to.
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

// Zero is always a safe answer: reference counts then stay atomic.
char __libc_single_threaded = 0;  // NOLINT(bugprone-reserved-identifier)

void arc4random_buf(void* buffer, size_t size) {
  for (char* next = buffer; size > 0;) {
    const ssize_t got = getrandom(next, size, 0);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) abort();  // as glibc's does: the caller has no way to hear of a failure
    next += got;
    size -= (size_t)got;
  }
}

uint32_t arc4random(void) {
  uint32_t number = 0;
  arc4random_buf(&number, sizeof(number));
  return number;
}

// For test_inside.py: cancels a thread while it waits in a call that the shim wraps.
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>

namespace {

struct Plan {
  void (*train)();
  int wait;
  std::atomic<bool> trained = false;
  bool unwound = false;
};

void Wait(int wait) {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t never = PTHREAD_COND_INITIALIZER;
  sem_t empty;
  int ends[2];
  if (wait == 0) sleep(1000);
  if (wait == 1) poll(nullptr, 0, -1);
  if (wait == 2 && sem_init(&empty, 0, 0) == 0) sem_wait(&empty);
  if (wait == 3 && pthread_mutex_lock(&mutex) == 0) pthread_cond_wait(&never, &mutex);
  if (wait == 4 && pipe(ends) == 0 && read(ends[0], ends, 1) < 0) return;
}

void* Run(void* data) {
  struct Guard {
    ~Guard() { plan.unwound = true; }
    Plan& plan;
  } guard{*static_cast<Plan*>(data)};
  guard.plan.train();  // from then on the shim times this thread's waits
  guard.plan.trained = true;
  Wait(guard.plan.wait);
  return nullptr;
}

}  // namespace

// Returns whether the thread ended as cancelled, with its destructors run.
extern "C" int CancelInWait(void (*train)(), int wait) {
  Plan plan{train, wait};
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, Run, &plan) != 0) return 0;
  while (!plan.trained) usleep(1000);
  usleep(20'000);
  pthread_cancel(thread);
  void* result = nullptr;
  pthread_join(thread, &result);
  return result == PTHREAD_CANCELED && plan.unwound ? 1 : 0;
}

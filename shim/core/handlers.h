// The lists of functions that the session runs after a fork and at exit.
//
// A file whose state needs such care adds its own function, next to that state:
//
//   STALLWATCH_ADD_HANDLER(after_fork, ResetLoss)
//
// Handlers are added while the shim loads, and the lists only read afterwards, so running one takes no lock
// and no memory. The order within a list is unspecified, so no handler may depend on another.
#pragma once

namespace stallwatch::shim {

template <typename... Arguments>
class HandlerList {
 public:
  struct Handler {
    void (*function)(Arguments...);
    const Handler* next = nullptr;
  };

  // `handler` must last as long as the process.
  void Add(Handler& handler) {
    handler.next = first_;
    first_ = &handler;
  }

  void Run(Arguments... arguments) const {
    for (const Handler* handler = first_; handler != nullptr; handler = handler->next)
      handler->function(arguments...);
  }

 private:
  const Handler* first_ = nullptr;
};

// Runs in the child of a fork, after it has tried to join the collector, so there may be no session. Only
// the forking thread exists there, it may lack the GIL, and a lock may be held by a thread that is gone.
inline constinit HandlerList<> after_fork;

// Runs before the collector is told of a clean exit, to write the last records. These handlers may run
// more than once, and from a signal handler.
inline constinit HandlerList<> before_summary;

// Runs with the exit status from a handler of `exit`, after the summary and before the job's libraries shut
// down. These handlers may run more than once, and not at all if the job leaves by `_exit`.
inline constinit HandlerList<int> before_teardown;

}  // namespace stallwatch::shim

#define STALLWATCH_ADD_HANDLER(list, function)                \
  [[gnu::constructor]] static void AddHandler_##function() {  \
    static constinit decltype(list)::Handler entry{function}; \
    (list).Add(entry);                                        \
  }

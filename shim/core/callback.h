// A function that one folder calls and another supplies, so that neither has to include the other.
//
// Only start.cc sets callbacks. A wrapper may run before it has, and on any thread, so a callback is
// initialised as a constant, and until it is set a call does nothing and returns zero.
#pragma once

#include <atomic>

namespace stallwatch::shim {

template <typename Signature>
class Callback;

template <typename Result, typename... Arguments>
class Callback<Result(Arguments...)> {
 public:
  using Function = Result(Arguments...);

  // The release publishes whatever `function` needs to have been set up.
  void Set(Function* function) { function_.store(function, std::memory_order_release); }

  Result operator()(Arguments... arguments) const {
    Function* const function = function_.load(std::memory_order_acquire);
    if (function == nullptr) [[unlikely]] {
      return Result();
    }
    return function(arguments...);
  }

 private:
  std::atomic<Function*> function_{nullptr};
};

}  // namespace stallwatch::shim

// Serves pages of plain text with libevent, behind an optional password.
//
// The server that comes with prometheus-cpp gives a connection a thread from the moment that it is accepted,
// so a few idle connections can take all of them. libevent waits for every connection on one thread.
#pragma once

#include <event2/event.h>
#include <event2/http.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "collector/base/file.h"
#include "collector/server/access.h"

namespace stallwatch {

class HttpServer {
 public:
  // Returns the page at `path`, or nothing if there is no such page.
  using Handler = std::function<std::optional<std::string>(std::string_view path)>;

  // Unless `token` is empty, a request must give it as the password of basic authentication.
  HttpServer(std::string token, Handler handler) : token_(std::move(token)), handler_(std::move(handler)) {}
  ~HttpServer();

  // Starts to serve on a thread of its own. Returns the port, or nothing if it cannot listen at `address`.
  std::optional<int> Start(const ListenAddress& address);

 private:
  template <typename Object>
  using Owned = std::unique_ptr<Object, void (*)(Object*)>;

  void Respond(evhttp_request* request) const;

  std::string token_;
  Handler handler_;
  // A write to this eventfd ends the thread.
  Descriptor stop_;
  Owned<event_base> events_{nullptr, event_base_free};
  Owned<evhttp> http_{nullptr, evhttp_free};
  std::thread thread_;
};

}  // namespace stallwatch

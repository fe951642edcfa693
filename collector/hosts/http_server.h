// Answers HTTP GET requests, one on each connection.
//
// The server that comes with prometheus-cpp gives a connection a thread from the moment that it is accepted,
// so idle connections can take all of them. Here one thread polls every connection and blocks on none. When
// too many are open, an old one is closed, so a new request never waits for a place.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "collector/common/file.h"
#include "collector/hosts/access.h"

namespace stallwatch {

class HttpServer {
 public:
  // Returns the page at `path` as plain text, or nothing if there is no such page.
  using Handler = std::function<std::optional<std::string>(std::string_view path)>;

  // Returns null if it cannot listen at `address`. A `token` is the password of basic authentication.
  static std::unique_ptr<HttpServer> Start(const ListenAddress& address, std::string token, Handler handler);

  HttpServer(Descriptor listener, Descriptor stop, std::string token, Handler handler);
  ~HttpServer();

  int port() const;

 private:
  struct Connection {
    Descriptor socket;
    std::string request;
    std::string response;  // empty until the whole request has come
    size_t sent = 0;
  };

  void Serve();
  void Accept();
  void CloseOldConnection();
  // These two return whether the connection stays open.
  bool Receive(Connection& connection) const;
  static bool Send(Connection& connection);
  std::string Respond(std::string_view request) const;

  Descriptor listener_;
  Descriptor stop_;  // an eventfd
  std::string token_;
  Handler handler_;
  std::vector<Connection> connections_;  // oldest first
  std::thread thread_;
};

}  // namespace stallwatch

#include "collector/hosts/http_server.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <netdb.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>

namespace stallwatch {
namespace {

// This is far more than the scrapers of one server, and leaves most descriptors for the hosts' connections.
constexpr size_t kMaxConnections = 128;
// A scrape's request has a few hundred bytes, and a browser's a few thousand.
constexpr size_t kMaxRequestBytes = 16 << 10;
// A connection that cannot be accepted keeps the listener ready, so without a pause the thread would spin.
constexpr std::chrono::milliseconds kPauseWithoutDescriptors{50};

Descriptor Listen(const ListenAddress& address) {
  std::string host = address.host;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(address.port).c_str(), &wanted, &found) != 0)
    return Descriptor();
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    Descriptor listener(socket(each->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!listener) continue;
    // A restarted server must not have to wait for the last one's closed connections to expire.
    const int on = 1;
    setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (bind(listener.get(), each->ai_addr, each->ai_addrlen) == 0 && listen(listener.get(), SOMAXCONN) == 0)
      return listener;
  }
  return Descriptor();
}

// Returns "" if the request has no basic authentication.
std::string PasswordOf(std::string_view request) {
  const auto consume = [](absl::string_view& text, absl::string_view prefix) {
    if (!absl::StartsWithIgnoreCase(text, prefix)) return false;
    text = absl::StripAsciiWhitespace(text.substr(prefix.size()));
    return true;
  };
  for (absl::string_view line : absl::StrSplit(absl::string_view(request.data(), request.size()), '\n')) {
    std::string credentials;
    if (!consume(line, "Authorization:") || !consume(line, "Basic ")) continue;
    if (!absl::Base64Unescape(line, &credentials)) continue;
    if (const size_t colon = credentials.find(':'); colon != std::string::npos)
      return credentials.substr(colon + 1);
  }
  return "";
}

std::string Response(const char* status, const char* headers = "", const std::string& body = "") {
  return absl::StrCat("HTTP/1.1 ", status, "\r\n", headers,
                      "Content-Type: text/plain; charset=utf-8\r\nContent-Length: ", body.size(),
                      "\r\nConnection: close\r\n\r\n", body);
}

bool MayTryAgain() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

std::unique_ptr<HttpServer> HttpServer::Start(const ListenAddress& address, std::string token,
                                              Handler handler) {
  Descriptor listener = Listen(address);
  Descriptor stop(eventfd(0, EFD_CLOEXEC));
  if (!listener || !stop) return nullptr;
  return std::make_unique<HttpServer>(std::move(listener), std::move(stop), std::move(token),
                                      std::move(handler));
}

HttpServer::HttpServer(Descriptor listener, Descriptor stop, std::string token, Handler handler)
    : listener_(std::move(listener)),
      stop_(std::move(stop)),
      token_(std::move(token)),
      handler_(std::move(handler)),
      thread_(&HttpServer::Serve, this) {}

HttpServer::~HttpServer() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

int HttpServer::port() const {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } address{};
  socklen_t size = sizeof(address);
  getsockname(listener_.get(), &address.any, &size);
  return ntohs(address.any.sa_family == AF_INET6 ? address.v6.sin6_port : address.v4.sin_port);
}

void HttpServer::Serve() {
  while (true) {
    std::vector<pollfd> waits = {{stop_.get(), POLLIN}, {listener_.get(), POLLIN}};
    const size_t first_connection = waits.size();
    for (const Connection& connection : connections_)
      waits.push_back(
          {connection.socket.get(), connection.response.empty() ? short{POLLIN} : short{POLLOUT}});
    if (poll(waits.data(), waits.size(), -1) < 0) continue;
    if (waits[0].revents != 0) return;
    for (size_t index = 0; index < connections_.size(); ++index) {
      if (waits[first_connection + index].revents == 0) continue;
      Connection& connection = connections_[index];
      const bool stays_open = connection.response.empty() ? Receive(connection) : Send(connection);
      if (!stays_open) connection.socket = Descriptor();
    }
    std::erase_if(connections_, [](const Connection& connection) { return !connection.socket; });
    // Only one is accepted in each round, so a request is read before later connections can push it out.
    if (waits[1].revents != 0) Accept();
  }
}

void HttpServer::Accept() {
  Descriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (accepted) {
    if (connections_.size() == kMaxConnections) CloseOldConnection();
    connections_.push_back({std::move(accepted)});
  } else if (errno == EMFILE || errno == ENFILE) {
    if (connections_.empty()) return std::this_thread::sleep_for(kPauseWithoutDescriptors);
    CloseOldConnection();
  }
}

// A connection that is being answered is spared, unless most are: then their clients have stopped reading.
void HttpServer::CloseOldConnection() {
  const auto is_unanswered = [](const Connection& connection) { return connection.response.empty(); };
  const size_t unanswered = std::ranges::count_if(connections_, is_unanswered);
  const bool closes_unanswered = 2 * unanswered > connections_.size();
  connections_.erase(std::ranges::find(connections_, closes_unanswered, is_unanswered));
}

bool HttpServer::Receive(Connection& connection) const {
  char bytes[4096];
  const ssize_t size = recv(connection.socket.get(), bytes, sizeof(bytes), 0);
  if (size <= 0) return size < 0 && MayTryAgain();
  std::string& request = connection.request;
  request.append(bytes, size);
  if (absl::StrContains(request, "\n\r\n") || absl::StrContains(request, "\n\n"))
    connection.response = Respond(request);
  return request.size() <= kMaxRequestBytes;
}

bool HttpServer::Send(Connection& connection) {
  const std::string_view rest = std::string_view(connection.response).substr(connection.sent);
  const ssize_t size = send(connection.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
  if (size < 0) return MayTryAgain();
  connection.sent += size;
  return connection.sent < connection.response.size();
}

std::string HttpServer::Respond(std::string_view request) const {
  constexpr std::string_view kMethod = "GET ";
  if (!request.starts_with(kMethod)) return Response("405 Method Not Allowed", "Allow: GET\r\n");
  if (!token_.empty() && !IsToken(PasswordOf(request), token_))
    return Response("401 Unauthorized", "WWW-Authenticate: Basic realm=\"stallwatch\"\r\n");
  const std::string_view target = request.substr(kMethod.size());
  const std::optional<std::string> page = handler_(target.substr(0, target.find_first_of(" ?\r\n")));
  return page ? Response("200 OK", "", *page) : Response("404 Not Found");
}

}  // namespace stallwatch

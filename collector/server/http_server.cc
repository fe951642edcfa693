#include "collector/server/http_server.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <event2/buffer.h>
#include <event2/listener.h>
#include <netinet/in.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <chrono>

namespace stallwatch {
namespace {

// A scrape's request has a few hundred bytes, and a browser's a few thousand.
constexpr int kMaxRequestBytes = 16 << 10;
// Idle connections cost only a descriptor each, but the hosts need descriptors too.
constexpr int kIdleTimeoutSeconds = 10;
// A connection that cannot be accepted keeps the listener ready, so without a pause the thread would spin.
constexpr std::chrono::milliseconds kPauseWithoutDescriptors{50};

// Returns "" if the request has no basic authentication.
std::string PasswordOf(evhttp_request* request) {
  constexpr absl::string_view kScheme = "Basic ";
  const char* const header = evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
  std::string credentials;
  if (header == nullptr || !absl::StartsWithIgnoreCase(header, kScheme) ||
      !absl::Base64Unescape(header + kScheme.size(), &credentials)) {
    return "";
  }
  const size_t colon = credentials.find(':');
  return colon == std::string::npos ? "" : credentials.substr(colon + 1);
}

int PortOf(int socket) {
  // An IPv4 address has its port in the same place as an IPv6 one.
  sockaddr_in6 address{};
  socklen_t size = sizeof(address);
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

}  // namespace

std::optional<int> HttpServer::Start(const ListenAddress& address) {
  event_set_log_callback([](int, const char*) {});
  stop_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  events_.reset(event_base_new());
  if (!stop_ || !events_) return std::nullopt;
  http_.reset(evhttp_new(events_.get()));
  if (!http_) return std::nullopt;
  const std::string host(absl::StripSuffix(absl::StripPrefix(address.host, "["), "]"));
  evhttp_bound_socket* const socket = evhttp_bind_socket_with_handle(http_.get(), host.c_str(), address.port);
  if (socket == nullptr) return std::nullopt;

  evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(socket), [](evconnlistener*, void*) {
    std::this_thread::sleep_for(kPauseWithoutDescriptors);
  });
  evhttp_set_timeout(http_.get(), kIdleTimeoutSeconds);
  evhttp_set_max_headers_size(http_.get(), kMaxRequestBytes);
  evhttp_set_max_body_size(http_.get(), 0);
  evhttp_set_allowed_methods(http_.get(), EVHTTP_REQ_GET);
  evhttp_set_default_content_type(http_.get(), "text/plain; charset=utf-8");
  const auto respond = [](evhttp_request* request, void* self) {
    static_cast<const HttpServer*>(self)->Respond(request);
  };
  evhttp_set_gencb(http_.get(), respond, this);
  const auto stop = [](int, int16_t, void* events) {
    event_base_loopbreak(static_cast<event_base*>(events));
  };
  if (event_base_once(events_.get(), stop_.get(), EV_READ, stop, events_.get(), nullptr) != 0)
    return std::nullopt;

  const int port = PortOf(evhttp_bound_socket_get_fd(socket));
  thread_ = std::thread(event_base_dispatch, events_.get());
  return port;
}

HttpServer::~HttpServer() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void HttpServer::Respond(evhttp_request* request) const {
  if (!token_.empty() && !IsToken(PasswordOf(request), token_)) {
    evhttp_add_header(evhttp_request_get_output_headers(request), "WWW-Authenticate",
                      R"(Basic realm="stallwatch")");
    evhttp_send_reply(request, 401, "Unauthorized", nullptr);
    return;
  }
  const char* const path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
  const std::optional<std::string> page = handler_(path != nullptr ? path : "");
  if (page) evbuffer_add(evhttp_request_get_output_buffer(request), page->data(), page->size());
  evhttp_send_reply(request, page ? HTTP_OK : HTTP_NOTFOUND, nullptr, nullptr);
}

}  // namespace stallwatch

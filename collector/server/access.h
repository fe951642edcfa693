// Who may reach a server.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace stallwatch {

inline constexpr const char* kTokenKey = "authorization";
inline constexpr std::string_view kTokenScheme = "Bearer ";

// Both give "" for the path "".
absl::StatusOr<std::string> ReadToken(const std::string& path);
absl::StatusOr<std::string> ReadPem(const std::string& path);

// In a time that does not tell how much of it was right.
bool IsToken(std::string_view offered, std::string_view token);

struct ListenAddress {
  // "HOST:PORT", or "PORT" on loopback.
  static absl::StatusOr<ListenAddress> Parse(const std::string& text);
  std::string Text() const { return host + ":" + std::to_string(port); }

  std::string host;
  int port = 0;  // 0: any
  bool is_loopback = false;
};

}  // namespace stallwatch

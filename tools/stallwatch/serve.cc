#include <unistd.h>

#include "collector/base/file.h"
#include "proto/hosts.h"
#include "tools/stallwatch/commands.h"
#include "tools/stallwatch/installation.h"

namespace stallwatch {
namespace {

int Serve(const Arguments& arguments) {
  const absl::StatusOr<std::filesystem::path> program = FindHelperProgram(kHostsProgram);
  if (!program.ok()) return Fail(program.status());
  const char* token_file = std::getenv("STALLWATCH_TOKEN_FILE");
  execl(program->c_str(), kHostsProgram, "serve", arguments.Get("--listen", "7461").c_str(),
        arguments.Get("--metrics").c_str(),
        arguments.Get("--token-file", token_file != nullptr ? token_file : "").c_str(),
        arguments.Get("--tls-cert").c_str(), arguments.Get("--tls-key").c_str(), nullptr);
  return Fail(ErrnoError("cannot run " + program->string()));
}

}  // namespace

Command ServeCommand() {
  return {"serve",
          "Join the collectors of several hosts, and compare their ranks",
          {{Option::kValue, "--listen", "[HOST:]PORT",
            "Where the hosts reach it; any address but loopback needs a token (default: 127.0.0.1:7461)"},
           {Option::kValue, "--token-file", "FILE",
            "The file with the token that hosts must give [STALLWATCH_TOKEN_FILE]"},
           {Option::kValue, "--tls-cert", "FILE", "Use TLS, with this chain of certificates"},
           {Option::kValue, "--tls-key", "FILE", "The certificate's private key"},
           {Option::kValue, "--metrics", "[HOST:]PORT",
            "Also serve /metrics for Prometheus, with the token as its password"}},
          Serve};
}

}  // namespace stallwatch

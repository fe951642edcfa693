// The `stallwatch-hosts` program, which holds all code that speaks over a network. `stallwatch serve` starts
// it as the server, and a collector starts it as its relay.
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "collector/base/file.h"
#include "collector/base/text.h"
#include "collector/server/relay.h"
#include "collector/server/server.h"

int main(int count, char** arguments) {
  using namespace stallwatch;
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  const std::vector<std::string> words(arguments + 1, arguments + count);
  absl::Status status = absl::InvalidArgumentError("this program is started by `stallwatch serve`");
  if (words.size() == 4 && words[0] == "relay") {
    Relay(words[1], words[2], words[3]);
    std::quick_exit(0);
  }
  if (words.size() == 6 && words[0] == "serve")
    status = Serve({words[1], words[2], words[3], words[4], words[5]});
  if (!status.ok()) WriteAll(STDERR_FILENO, "stallwatch: " + Printable(std::string(status.message())) + "\n");
  std::quick_exit(status.ok() ? 0 : 2);
}

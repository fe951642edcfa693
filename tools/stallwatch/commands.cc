#include "tools/stallwatch/commands.h"

#include <unistd.h>

#include "collector/base/file.h"
#include "collector/base/secrets.h"
#include "collector/base/text.h"

namespace stallwatch {

int Fail(const std::string& problem) {
  WriteAll(STDERR_FILENO, "stallwatch: " + Printable(MaskSecrets(problem)) + "\n");
  return kBadInput;
}

int Fail(const absl::Status& problem) { return Fail(std::string(problem.message())); }

int Print(const std::string& text) {
  return WriteAll(STDOUT_FILENO, text) ? 0 : Fail(ErrnoError("cannot write the output"));
}

}  // namespace stallwatch

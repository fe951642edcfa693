#include "collector/base/raw_folder.h"

#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

namespace stallwatch {

Descriptor CreateInRawFolder(std::string_view extension) {
  const char* const folder = std::getenv("STALLWATCH_RAW_DIR");
  if (folder == nullptr || *folder == '\0') return Descriptor();
  const std::string path = absl::StrFormat("%s/%d.%s", folder, getpid(), extension);
  return Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
}

}  // namespace stallwatch

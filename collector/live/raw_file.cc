#include "collector/live/raw_file.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "collector/base/record_secrets.h"

namespace stallwatch {

RawFile::RawFile() {
  const char* const folder = std::getenv("STALLWATCH_RAW_DIR");
  if (folder == nullptr || *folder == '\0') return;
  const std::string path = absl::StrCat(folder, "/", getpid(), ".raw");
  file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
}

void RawFile::Add(const pb::Record& raw) {
  if (!file_) return;
  pb::Record& copy = *unwritten_.add_records();
  copy = raw;
  MaskSecrets(copy);
}

// Chunks that follow each other parse as one chunk with all their records.
void RawFile::Flush() {
  if (!file_) return;
  WriteAll(file_.get(), unwritten_.SerializeAsString());
  unwritten_.Clear();
}

}  // namespace stallwatch

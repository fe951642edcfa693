#include "collector/live/raw_file.h"

#include "collector/base/raw_folder.h"
#include "collector/base/record_secrets.h"

namespace stallwatch {

RawFile::RawFile() : file_(CreateInRawFolder("raw")) {}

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

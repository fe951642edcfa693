#include "collector/server/input_file.h"

namespace stallwatch {

void InputFile::Add(const pb::HostUpdate& update) {
  if (file_) *round_.add_updates() = update;
}

// Messages that follow each other parse as one message with all their rounds.
void InputFile::AddCheckup() {
  if (!file_) return;
  pb::ServerInput input;
  input.add_rounds()->Swap(&round_);
  WriteAll(file_.get(), input.SerializeAsString());
}

}  // namespace stallwatch

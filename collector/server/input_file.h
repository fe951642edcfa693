// Keeps a copy of the updates that a server receives, and of where its checkups fall between them. Checkups
// are the server's only clock, so that is all that a replay needs.
//
// This is for making the recordings in tests/replay, and is off unless STALLWATCH_RAW_DIR names a folder. The
// file is one serialised pb.ServerInput, and grows without bound. The hosts have already masked their
// secrets.
#pragma once

#include "collector/base/raw_folder.h"
#include "proto/hosts.pb.h"

namespace stallwatch {

class InputFile {
 public:
  void Add(const pb::HostUpdate& update);
  // Writes the updates since the last checkup as one round.
  void AddCheckup();

 private:
  Descriptor file_ = CreateInRawFolder("server");
  pb::ServerInput::Round round_;
};

}  // namespace stallwatch

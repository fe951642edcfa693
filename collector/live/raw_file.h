// Keeps a copy of the raw records that go into the pipeline, so that they can be replayed.
//
// This is for making the recordings in tests/replay, and is off unless STALLWATCH_RAW_DIR names a folder. The
// file is one serialised pb.Chunk. It grows without bound, and is written by the collector's own loop.
#pragma once

#include "collector/base/file.h"
#include "proto/records.pb.h"

namespace stallwatch {

class RawFile {
 public:
  RawFile();

  void Add(const pb::Record& raw);
  void Flush();

 private:
  Descriptor file_;
  pb::Chunk unwritten_;
};

}  // namespace stallwatch

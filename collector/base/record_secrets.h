// Masks the secrets in every text field of a record.
#pragma once

#include "collector/base/secrets.h"
#include "proto/records.pb.h"

namespace stallwatch {

// A record without text, such as a step or a sample, costs only one switch.
void MaskSecrets(pb::Record& record);

// For a caller that may not change the record. Returns `record` itself if it has no text, and otherwise
// `copy`, masked.
const pb::Record& WithoutSecrets(const pb::Record& record, pb::Record& copy);
const pb::Record& WithoutSecrets(pb::Record&& record, pb::Record& copy) = delete;

// Masks the records of a trace in order. In a trace that was written without masking, a finding may quote a
// line up to the middle of a secret, where too little is left to recognise. So this remembers the secrets of
// the whole lines, which come earlier, and masks their beginnings too.
class TraceMasker {
 public:
  void Mask(pb::Record& record);

 private:
  SecretValues seen_;
};

}  // namespace stallwatch

// Sums the samples of some steps by the line of code that a user should look at, and words the result.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collector/timeline/timeline.h"

namespace stallwatch {

struct Line {
  const pb::Frame* frame = nullptr;  // null: no stack could be read
  Weight weight;
  SampleKey heaviest;  // the key with the most weight at this line
};

using SampleFilter = absl::FunctionRef<bool(const SampleKey&)>;

// Returns the lines of the samples that `keep` accepts, heaviest first: by time, and then by count.
std::vector<Line> TopLines(const Stacks& stacks, const StepAggregate& aggregate, SampleFilter keep,
                           Blame blame = Blame::kUserFirst);

Weight Sum(const StepAggregate& aggregate, SampleFilter keep);
Weight Sum(std::span<const Line> lines);

// Returns the frame of the first line that has one.
std::optional<pb::Frame> FirstPlace(std::span<const Line> lines);
std::optional<pb::Frame> PlaceOf(const Stacks& stacks, uint64_t stack, Blame blame = Blame::kUserFirst);

// Returns text such as "71% train.py:12 `save(model)`, 20% ...", for up to three lines that each have a tenth
// of the time or more. The text is empty if there are none.
std::string DescribeShares(const Timeline& timeline, std::span<const Line> lines);

// Returns text such as "train.py:12 `save(model)`".
std::string DescribeLine(const Timeline& timeline, const pb::Frame& frame);

// Returns text such as "waits for the network".
std::string_view DescribeWait(pb::WaitKind wait, pb::ThreadState state);

inline bool IsSampleOf(const SampleKey& key, pb::Phase phase) {
  return key.source == SampleKey::kSample && key.phase == phase;
}

inline bool IsTrainingSample(const SampleKey& key) {
  return key.source == SampleKey::kSample && IsTraining(key.phase);
}

}  // namespace stallwatch

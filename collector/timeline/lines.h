// Sums the evidence of a stretch by the line of code that a user should look at.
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
  SampleKey heaviest;
};

using SampleFilter = absl::FunctionRef<bool(const SampleKey&)>;

// Heaviest first: by time, then by count.
std::vector<Line> TopLines(const Stacks& stacks, const StepAggregate& aggregate, SampleFilter keep,
                           Blame blame = Blame::kUserFirst);

Weight Sum(const StepAggregate& aggregate, SampleFilter keep);
Weight Sum(std::span<const Line> lines);

// The first line that has a frame.
std::optional<pb::Frame> FirstPlace(std::span<const Line> lines);
std::optional<pb::Frame> PlaceOf(const Stacks& stacks, uint64_t stack, Blame blame = Blame::kUserFirst);

// "71% train.py:12 `save(model)`, 20% ...": those with a tenth of the time or more. Empty if there are none.
std::string DescribeShares(const Timeline& timeline, std::span<const Line> lines);

// "train.py:12 `save(model)`"
std::string DescribeLine(const Timeline& timeline, const pb::Frame& frame);

// "waits for a lock or a queue"
std::string_view DescribeWait(pb::WaitKind wait, pb::ThreadState state);

inline bool IsSampleOf(const SampleKey& key, pb::Phase phase) {
  return key.source == SampleKey::kSample && key.phase == phase;
}

inline bool IsTrainingSample(const SampleKey& key) {
  return key.source == SampleKey::kSample && IsTraining(key.phase);
}

}  // namespace stallwatch

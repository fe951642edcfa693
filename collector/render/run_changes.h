// Lists what differs between two runs, for the text and the JSON of `stallwatch diff` alike.
#pragma once

#include <string>
#include <vector>

#include "collector/render/throughput.h"

namespace stallwatch {

// The times are for one step of each run.
struct ChangedPart {
  std::string name;
  std::string source;
  double a_s = 0;
  double b_s = 0;
};

// A value is empty where its run has no such fact.
struct ChangedFact {
  std::string name;
  std::string a;
  std::string b;
};

// Each list has the largest change first. A list is empty unless both runs have measured such parts.
struct RunChanges {
  // Each run must have a rank with a step.
  RunChanges(const RunData& before, const RunData& after);

  StepChanges steps;
  Throughput throughput;
  std::vector<const Finding*> only_in_a;
  std::vector<const Finding*> only_in_b;
  std::vector<ChangedFact> work;
  std::vector<ChangedPart> modules;
  std::vector<ChangedPart> lines;
  std::vector<ChangedPart> validation_lines;
  std::vector<ChangedPart> operators;
  std::vector<ChangedPart> kernels;
  std::vector<ChangedFact> environment;
  std::vector<ChangedFact> libraries;
};

}  // namespace stallwatch

// Divides a mean step's work by module, by line and by operator.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "collector/ledger/step_work.h"

namespace stallwatch {

struct WorkPart {
  double ns() const { return forward_ns + backward_ns; }
  // Parts are ranked by their time, and by their operations where times are unknown.
  std::pair<double, double> Rank() const { return {ns(), flops}; }

  double forward_ns = 0;
  double backward_ns = 0;
  double flops = 0;
};

// A module's figures include those of the modules in it.
struct ModulePart : WorkPart {
  // Returns the name, with the class where the name alone says little, as in "features.* (Conv2d)".
  std::string Label() const;

  std::string name;  // as in `named_modules`, with `*` for numbered siblings; a model has that of its class
  std::string type;
  uint32_t depth = 0;
  uint32_t instances = 0;
  uint64_t parameters = 0;
  const pb::Frame* line = nullptr;  // that calls it
};

struct LinePart : WorkPart {
  const pb::Frame* line = nullptr;
};

// Sums the calls of one counted operator with the same tensors.
struct OperatorPart : WorkPart {
  std::string name;
  std::string arguments;
  double count = 0;
  double bytes = 0;
  const pb::Frame* line = nullptr;
};

// Returns the modules that do any work, each followed by those in it. Of siblings, the costliest comes first.
std::vector<ModulePart> WorkByModule(const Stacks& stacks, const StepWork& work);

// Returns the modules that best say where the work is, with the costliest first. None of them is in another.
std::vector<const ModulePart*> MainModules(const std::vector<ModulePart>& modules);

// These two have the costliest first. Backward counts at the line that made its nodes.
std::vector<LinePart> WorkByLine(const Stacks& stacks, const StepWork& work);
std::vector<OperatorPart> WorkByOperator(const Stacks& stacks, const StepWork& work);

}  // namespace stallwatch

// Follows a running job's traces, one for each host, as they are written.
#pragma once

#include <absl/status/status.h>

#include <deque>
#include <filesystem>
#include <string>

#include "collector/diagnose/analysis.h"
#include "collector/trace/trace_reader.h"

namespace stallwatch {

class TopView {
 public:
  // Does nothing for a trace that it follows already.
  absl::Status Follow(const std::filesystem::path& trace);
  // Reads what is new.
  void Update();

  bool is_running() const { return is_running_; }
  // Each rank's step, phase and pace, and the findings that are open.
  std::string Text() const;

 private:
  struct Host {
    std::filesystem::path trace;
    TraceReader reader;
    Analysis analysis{Analysis::Verdict::kRecorded};
  };

  std::deque<Host> hosts_;
  bool is_running_ = false;
};

}  // namespace stallwatch

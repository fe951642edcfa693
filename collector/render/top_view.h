// The screen of `stallwatch top`. It follows a running job's traces, one for each host, as they are written.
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
  // Starts to follow `trace`, unless that is followed already.
  absl::Status Follow(const std::filesystem::path& trace);
  // Reads what the traces have gained since the last call.
  void Update();

  bool is_running() const { return is_running_; }
  // Returns the findings that are open, and each rank's step, phase and pace.
  std::string Text() const;

 private:
  struct Host {
    std::filesystem::path trace;
    TraceReader reader;
    Analysis analysis{Analysis::Source::kTrace};
  };

  std::deque<Host> hosts_;
  bool is_running_ = false;
};

}  // namespace stallwatch

#include "core/truth_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <mutex>
#include <string>
#include <string_view>

namespace fake_gpu {
namespace {

constexpr size_t kFlushBytes = 1 << 16;

struct Log {
  int file = -1;
  std::mutex mutex;
  std::string pending;

  // Whole lines go out in a single write, so that ranks can share the file.
  void Write() {
    if (pending.empty()) return;
    if (write(file, pending.data(), pending.size()) != std::ssize(pending)) Die("cannot write FAKE_GPU_LOG");
    pending.clear();
  }
};

Log* GetLog() {
  static Log* const log = []() -> Log* {
    const std::string& path = GetSettings().log_path;
    if (path.empty()) return nullptr;
    auto* opened = new Log;
    opened->file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (opened->file < 0) Die("cannot open FAKE_GPU_LOG, " + path);
    return opened;
  }();
  return log;
}

class Line {
 public:
  Line(const char* kind, std::string_view name, int device) : log_(*GetLog()), lock_(log_.mutex) {
    static const int pid = getpid();
    log_.pending.append(R"({"kind":")").append(kind).append("\"");
    Text("name", name).Number("pid", pid).Number("rank", GetSettings().rank).Number("device", device);
  }

  ~Line() {
    log_.pending += "}\n";
    if (log_.pending.size() > kFlushBytes) log_.Write();
  }

  Line& Text(const char* key, std::string_view value) {
    Key(key) += '"';
    for (const char letter : value) {
      if (letter == '"' || letter == '\\') log_.pending += '\\';
      log_.pending += letter;
    }
    log_.pending += '"';
    return *this;
  }

  Line& Number(const char* key, int64_t value) {
    Key(key) += value == kUnknown ? "null" : std::to_string(value);
    return *this;
  }

 private:
  std::string& Key(const char* key) { return log_.pending.append(",\"").append(key).append("\":"); }

  Log& log_;
  std::lock_guard<std::mutex> lock_;
};

std::string_view NameOf(const Operation& operation) {
  constexpr const char* kDirections[] = {"HtoH", "HtoD", "DtoH", "DtoD", "PtoP"};
  if (operation.kernel) return operation.kernel->name;
  return operation.kind == Operation::Kind::kCopy ? kDirections[static_cast<int>(operation.direction)]
                                                  : "memset";
}

}  // namespace

void LogOperation(const Operation& operation, const Stream& stream) {
  constexpr const char* kKinds[] = {"", "kernel", "copy", "memset"};
  constexpr const char* kVias[] = {"runtime", "driver", "library", "graph"};
  if (!GetLog() || operation.kind == Operation::Kind::kOrdering) return;
  const bool hanging = operation.end == kUnknown;
  Line(hanging ? "hang" : kKinds[static_cast<int>(operation.kind)], NameOf(operation), stream.device)
      .Number("thread", operation.thread)
      .Number("stream", stream.id)
      .Text("via", kVias[static_cast<int>(operation.via)])
      .Number("correlation", operation.correlation)
      .Number("bytes", operation.bytes)
      .Number("queued", operation.queued)
      .Number("start", operation.start)
      .Number("end", operation.end);
}

void LogCall(const char* kind, const char* name, int device, Nanos start, size_t bytes) {
  if (!GetLog()) return;
  Line(kind, name, device)
      .Number("thread", gettid())
      .Number("bytes", bytes)
      .Number("start", start)
      .Number("end", Now());
}

void LogError(const char* name, int device, cudaError_t error) {
  if (!GetLog()) return;
  Line("error", name, device).Number("code", error).Number("start", Now());
}

void FlushLog() {
  Log* log = GetLog();
  if (!log) return;
  const std::lock_guard lock(log->mutex);
  log->Write();
}

}  // namespace fake_gpu

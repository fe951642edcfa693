#include "collector/live/run_files.h"

#include <fcntl.h>
#include <unistd.h>

#include "collector/trace/format.h"
#include "collector/trace/run_folder.h"

namespace stallwatch {

struct RunFiles::Disk {
  void Open(const std::filesystem::path& runs, const pb::Run& run) {
    const absl::StatusOr<std::filesystem::path> trace = CreateRunFolder(runs, run);
    status = trace.status();
    if (status.ok()) status = writer.Open(*trace);
    if (status.ok()) {
      folder = trace->parent_path();
    } else {
      writer.Abandon();
    }
  }

  void Write() {
    status.Update(writer.Flush());
    has_stacks_request = !folder.empty() && access((folder / kStacksRequestName).c_str(), W_OK) == 0;
  }

  void Answer(const std::string& text) {
    const std::filesystem::path request = folder / kStacksRequestName;
    const Descriptor file(open(request.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    has_stacks_request = false;
    if (!file) return;
    WriteAll(file.get(), text);
    unlink(request.c_str());
  }

  TraceWriter writer;
  std::filesystem::path folder;
  absl::Status status;
  bool has_stacks_request = false;
};

RunFiles::RunFiles(const Settings& settings)
    : disk_(std::make_shared<Disk>(TraceWriter(settings.trace_mib))) {
  std::error_code error;
  runs_ = std::filesystem::absolute(settings.folder, error);
  if (error) runs_ = settings.folder;  // the working folder is gone, which Open will say
}

void RunFiles::Open(const pb::Record& run) {
  is_open_ = true;
  held_.AddFirst(run);
  disk_->writer.TakeHeld(held_);
  thread_.Post([disk = disk_, runs = runs_, run] { disk->Open(runs, run.run()); });
  measuring_thread_.Post([notice = size_notice_, runs = runs_] { *notice = LargeFolderNotice(runs); });
}

std::string RunFiles::TakeSizeNotice() {
  std::string notice;
  if (measuring_thread_.BusyNs() == 0) notice.swap(*size_notice_);
  return notice;
}

void RunFiles::CopyResults() {
  folder_ = disk_->folder;
  status_ = disk_->status;
  has_stacks_request_ |= disk_->has_stacks_request;
  disk_->has_stacks_request = false;
}

void RunFiles::Save() {
  if (!is_open_ || thread_.BusyNs() > 0) return;
  CopyResults();
  disk_->writer.TakeHeld(held_);
  thread_.Post([disk = disk_] { disk->Write(); });
}

void RunFiles::SaveAndWait(uint64_t timeout_ns) {
  if (!thread_.Await(timeout_ns)) return;
  Save();
  if (thread_.Await(timeout_ns)) CopyResults();
}

bool RunFiles::TakeStacksRequest() {
  if (thread_.BusyNs() == 0) CopyResults();
  const bool has_request = has_stacks_request_;
  has_stacks_request_ = false;
  return has_request;
}

void RunFiles::AnswerStacksRequest(std::string text) {
  thread_.Post([disk = disk_, text = std::move(text)] { disk->Answer(text); });
}

}  // namespace stallwatch

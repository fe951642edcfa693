#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "collector/base/phases.h"
#include "collector/base/text.h"
#include "collector/import/json_fields.h"
#include "collector/import/json_stream.h"
#include "collector/import/profiler_events.h"

namespace stallwatch {
namespace {

static_assert(JsonStream::kPadding >= simdjson::SIMDJSON_PADDING);

// This many events are about 30 GB of JSON, and take 4 GB of memory.
constexpr uint64_t kMaxEvents = 100'000'000;
constexpr uint64_t kEventsBetweenReports = 16384;
constexpr size_t kLongestText = 16 << 10;
constexpr size_t kMaxDevices = 1024;
// This bias keeps times unsigned until they are moved to start at kStartNs.
constexpr uint64_t kTimeBias = uint64_t{1} << 62;

// An event's fields come in any order, so all are read before any is used.
struct Fields {
  std::string_view type, category, name, pid, tid, call_stack;
  std::string_view shapes, types = "[]", values = "[]";
  std::optional<int64_t> start_ns, duration_ns;
  std::optional<uint64_t> sequence, allocated;
  uint64_t correlation = 0, bytes = 0, stream = 0, device = 0, forward_thread = 0, device_type = 0;
};

void ReadArgument(std::string_view key, json::Value& value, Fields& fields) {
  if (key == "correlation") fields.correlation = json::ToUnsigned(value).value_or(0);
  if (key == "bytes") fields.bytes = json::ToUnsigned(value).value_or(0);
  if (key == "stream") fields.stream = json::ToUnsigned(value).value_or(0);
  if (key == "device") fields.device = json::ToUnsigned(value).value_or(0);
  if (key == "Sequence number") fields.sequence = json::ToUnsigned(value);
  if (key == "Fwd thread id") fields.forward_thread = json::ToUnsigned(value).value_or(0);
  if (key == "Call stack") fields.call_stack = json::Text(value);
  if (key == "Input Dims" || key == "Input dims") fields.shapes = json::ListText(value);
  if (key == "Input type") fields.types = json::ListText(value);
  if (key == "Concrete Inputs") fields.values = json::ListText(value);
  if (key == "Device Type") fields.device_type = json::ToUnsigned(value).value_or(0);
  if (key == "Total Allocated") fields.allocated = json::ToUnsigned(value);
}

void ReadField(std::string_view key, json::Value& value, Fields& fields) {
  if (key == "ph") fields.type = json::Text(value);
  if (key == "cat") fields.category = json::Text(value);
  if (key == "name") fields.name = json::Text(value);
  if (key == "pid") fields.pid = json::Text(value);
  if (key == "tid") fields.tid = json::Text(value);
  if (key == "ts") fields.start_ns = json::MicrosecondsAsNs(json::Text(value));
  if (key == "dur") fields.duration_ns = json::MicrosecondsAsNs(json::Text(value));
  if (key == "args")
    json::ForEachField(value, [&](auto inner, auto& each) { ReadArgument(inner, each, fields); });
}

std::optional<ApiCall::Kind> KindOfCall(std::string_view name) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (has("GraphLaunch")) return ApiCall::kGraphLaunch;
  if (has("Launch") && !has("HostFunc")) return ApiCall::kLaunch;
  if (has("Synchronize")) return ApiCall::kSync;
  if (has("Memcpy")) return has("Async") ? ApiCall::kCopy : ApiCall::kBlockingCopy;
  if (has("Memset")) return ApiCall::kMemset;
  if (name.ends_with("Malloc")) return ApiCall::kAllocate;
  if (name.ends_with("Free")) return ApiCall::kFree;
  return std::nullopt;
}

std::optional<pb::GpuWork::Kind> KindOfWork(std::string_view category) {
  if (category == "kernel" || category == "Kernel") return pb::GpuWork::KERNEL;
  if (category == "gpu_memcpy" || category == "Memcpy") return pb::GpuWork::COPY;
  if (category == "gpu_memset" || category == "Memset") return pb::GpuWork::MEMSET;
  return std::nullopt;
}

class Parser {
 public:
  Parser(const std::filesystem::path& path, const ProgressSink& progress)
      : path_(path), progress_(progress) {}

  absl::StatusOr<ProfilerEvents> Parse();

 private:
  // These two return whether they came to their closing bracket.
  bool ReadTopObject();
  bool ReadEvents();
  bool Load(std::string_view text);
  void ReadProperty(std::string_view key, std::string_view text);
  void ReadDevice(json::Value& value);
  // Returns false for an event that matters but lacks its time.
  bool Keep(const Fields& fields);
  TextId ThreadOf(const Fields& fields, bool is_operator);
  TextId Intern(std::string_view text);
  TextId InternArguments(const Fields& fields);
  void MoveAndSort();

  const std::filesystem::path& path_;
  const ProgressSink& progress_;
  JsonStream stream_;
  simdjson::ondemand::parser parser_;
  simdjson::ondemand::document document_;
  std::string repaired_;
  ProfilerEvents events_;
  absl::flat_hash_map<std::string_view, TextId> text_ids_ = {{"", 0}};
  std::vector<std::string> pids_;
  TextId last_thread_ = 0;
  uint64_t count_ = 0;
  uint64_t unreadable_ = 0;
  uint64_t base_ns_ = 0;
  Interval extent_ = {UINT64_MAX, 0};
  bool is_bare_array_ = false;
};

absl::StatusOr<ProfilerEvents> Parser::Parse() {
  if (absl::Status status = stream_.Open(path_); !status.ok()) return status;
  const int first = stream_.Peek();
  is_bare_array_ = first == '[';
  const bool is_whole = is_bare_array_ ? ReadEvents() : ReadTopObject();
  const bool has_more = stream_.Peek() != JsonStream::kEnd;  // Peeking also has zlib verify its checksum.
  std::string problem(stream_.status().message());
  if (count_ > kMaxEvents)
    problem = absl::StrFormat("has over %s events; profile fewer steps", FormatCount(kMaxEvents));
  if (count_ > kMaxEvents || absl::IsResourceExhausted(stream_.status())) {
    return absl::ResourceExhaustedError(path_.string() + " " + problem);
  }
  if (problem.empty() && (has_more || !is_whole)) {
    problem = absl::StrFormat("is %s after %s bytes of JSON", has_more ? "malformed" : "cut off",
                              FormatCount(stream_.text_offset()));
  }
  if (extent_.end_ns == 0) {
    const auto foreign = [&](const char* what) { return absl::InvalidArgumentError(path_.string() + what); };
    if (stream_.status().ok() && first == JsonStream::kEnd)
      return foreign(stream_.file_offset() == 0 ? " is empty"
                                                : " is blank, or cut off before its first text");
    if (stream_.status().ok() && first != '{' && first != '[') {
      return foreign(" is neither a stallwatch trace nor a PyTorch profiler trace");
    }
    if (!problem.empty())
      return absl::DataLossError(path_.string() + " " + problem + ", before any PyTorch event");
    return foreign(" is JSON, but has no events of the PyTorch profiler");
  }
  if (!problem.empty())
    events_.read_problems.push_back(problem + "; the report covers the events that came before");
  if (unreadable_ > 0) {
    events_.read_problems.push_back("has " + FormatCount(unreadable_, "malformed event") +
                                    ", which the report leaves out");
  }
  MoveAndSort();
  return std::move(events_);
}

bool Parser::ReadTopObject() {
  if (!stream_.Skip('{')) return false;
  while (stream_.Peek() == '"') {
    const std::string key(stream_.ReadValue().value_or(""));
    if (!stream_.Skip(':')) return false;
    if (key == R"("traceEvents")" && stream_.Peek() == '[') {
      if (!ReadEvents()) return false;
    } else if (const std::optional<std::string_view> text = stream_.ReadValue()) {
      ReadProperty(std::string_view(key).substr(1, key.size() - 2), *text);
    }
    stream_.Skip(',');
  }
  return stream_.Skip('}');
}

bool Parser::ReadEvents() {
  stream_.Skip('[');
  std::error_code ignored;
  const double size = std::filesystem::file_size(path_, ignored);
  // Some releases of the profiler leave a comma out, or add one at the end.
  for (; stream_.Peek() == '{'; stream_.Skip(',')) {
    ++count_;
    if (count_ > kMaxEvents) return false;
    const std::optional<std::string_view> text = stream_.ReadValue();
    if (!text) return false;
    Fields fields;
    const auto read = [&](std::string_view key, json::Value& value) { ReadField(key, value, fields); };
    if (!Load(*text) || !json::ForEachField(document_, read) || !Keep(fields)) ++unreadable_;
    if (count_ % kEventsBetweenReports == 0 && progress_) progress_(Share(stream_.file_offset(), size));
  }
  return stream_.Skip(']');
}

bool Parser::Load(std::string_view text) {
  const auto load = [&](std::string_view padded) {
    return parser_.iterate(padded.data(), padded.size(), padded.size() + JsonStream::kPadding)
               .get(document_) == simdjson::SUCCESS;
  };
  if (load(text)) return true;
  // The profiler copies names as they are, with any bytes in them.
  repaired_ = text;
  for (char& character : repaired_) {
    if (static_cast<unsigned char>(character) >= 0x80) character = '?';
    if (character < ' ') character = ' ';
  }
  repaired_.append(JsonStream::kPadding, ' ');
  return load({repaired_.data(), text.size()});
}

void Parser::ReadProperty(std::string_view key, std::string_view text) {
  if (key == "baseTimeNanoseconds") base_ns_ = json::ToUnsigned(text).value_or(0);
  if (key == "host_name" && text.starts_with('"'))
    events_.host = Shorten(text.substr(1, text.size() - 2), 256);
  if (key == "distributedInfo" && Load(text)) {
    json::ForEachField(document_, [&](std::string_view name, json::Value& value) {
      if (name == "rank") events_.rank = json::ToUnsigned(value);
      if (name == "world_size") events_.world_size = json::ToUnsigned(value).value_or(0);
      if (name == "backend") events_.backend = json::Text(value);
    });
  }
  simdjson::ondemand::array devices;
  if (key != "deviceProperties" || !Load(text) || document_.get_array().get(devices) != simdjson::SUCCESS)
    return;
  for (auto element : devices) {
    json::Value value;
    if (element.get(value) != simdjson::SUCCESS || events_.devices.size() == kMaxDevices) return;
    ReadDevice(value);
  }
}

void Parser::ReadDevice(json::Value& value) {
  pb::GpuDevice& device = events_.devices.emplace_back();
  json::ForEachField(value, [&](std::string_view key, json::Value& field) {
    if (key == "id") device.set_index(json::ToUnsigned(field).value_or(0));
    if (key == "name") device.set_name(Shorten(json::Text(field), 256));
    if (key == "totalGlobalMem") device.set_memory_mib(json::ToUnsigned(field).value_or(0) >> 20);
    if (key == "computeMajor")
      device.set_capability(device.capability() + 10 * json::ToUnsigned(field).value_or(0));
    if (key == "computeMinor")
      device.set_capability(device.capability() + json::ToUnsigned(field).value_or(0));
  });
  // AMD's numbers are not NVIDIA's compute capabilities.
  if (device.name().starts_with("AMD")) device.clear_capability();
}

bool Parser::Keep(const Fields& fields) {
  const std::string_view category = fields.category;
  const uint64_t start_ns = kTimeBias + fields.start_ns.value_or(0);
  if (fields.name == "[memory]" && fields.device_type == 1 && fields.start_ns && fields.allocated) {
    events_.gpu_memory.push_back({start_ns, static_cast<uint32_t>(*fields.allocated >> 20)});
  }
  // torch.autograd.profiler has no categories, and puts arrows between its operators.
  const bool is_of_autograd_profiler = is_bare_array_ && fields.pid == "CPU functions" && fields.type == "X";
  const bool is_annotation = category == "user_annotation";
  const bool is_operator =
      is_annotation || category == "cpu_op" || category == "Operator" || is_of_autograd_profiler;
  const bool is_call = category == "cuda_runtime" || category == "cuda_driver" || category == "Runtime";
  const std::optional<pb::GpuWork::Kind> work = KindOfWork(category);
  if (!is_operator && !is_call && !work && category != "python_function") return true;
  if (fields.type != "X" || !fields.start_ns || !fields.duration_ns) return false;

  // A range that was open when profiling stopped has a negative length.
  const Interval interval{start_ns, start_ns + std::max<int64_t>(*fields.duration_ns, 0)};
  extent_ = {std::min(extent_.start_ns, start_ns), std::max(extent_.end_ns, interval.end_ns)};
  if (work) {
    events_.device_events.push_back({interval, fields.correlation, fields.bytes, Intern(fields.name),
                                     static_cast<uint32_t>(fields.stream),
                                     static_cast<uint32_t>(fields.device), *work, last_thread_});
    return true;
  }
  if (events_.pid == 0) events_.pid = json::ToUnsigned(fields.pid).value_or(0);
  last_thread_ = ThreadOf(fields, is_operator);
  if (is_call) {
    events_.first_correlation = std::min(events_.first_correlation, fields.correlation);
    if (const std::optional<ApiCall::Kind> kind = KindOfCall(fields.name)) {
      events_.api_calls.push_back({interval, fields.correlation, last_thread_, *kind});
    }
    return true;
  }
  const bool is_node = fields.name.starts_with("autograd::engine::evaluate_function") ||
                       fields.name == "torch::autograd::AccumulateGrad" ||
                       (fields.forward_thread > 0 && fields.sequence);
  std::vector<HostEvent>& list = is_operator ? events_.operators : events_.python_calls;
  list.push_back({interval, Intern(fields.name), last_thread_, Intern(fields.call_stack),
                  static_cast<uint32_t>(fields.sequence.value_or(HostEvent::kNoSequence)), is_node,
                  is_annotation, InternArguments(fields)});
  return true;
}

// Only a process that runs operators is one of its own, since some releases give their calls of CUDA another
// pid.
TextId Parser::ThreadOf(const Fields& fields, bool is_operator) {
  auto process = std::ranges::find(pids_, fields.pid);
  if (process == pids_.end() && is_operator && pids_.size() < kMaxDevices) {
    process = pids_.emplace(pids_.end(), fields.pid);
    events_.pids.push_back(json::ToUnsigned(fields.pid).value_or(0));
  }
  if (process == pids_.end() || process == pids_.begin()) return Intern(fields.tid);
  const TextId thread = Intern(*process + " " + std::string(fields.tid));
  events_.process_of_thread[thread] = process - pids_.begin();
  return thread;
}

TextId Parser::Intern(std::string_view text) {
  text = text.substr(0, kLongestText);
  if (const auto known = text_ids_.find(text); known != text_ids_.end()) return known->second;
  const TextId id = events_.texts.size();
  text_ids_[events_.texts.emplace_back(text)] = id;
  return id;
}

// The values give a convolution its strides, and a recurrent layer the order of its dimensions. Those of
// other operators would only make their calls differ, as an index in a loop does.
TextId Parser::InternArguments(const Fields& fields) {
  if (fields.shapes.empty()) return 0;
  const bool needs_values = ContainsAny(fields.name, {"convolution", "::lstm", "::gru", "::rnn_"});
  const std::string_view values = needs_values ? fields.values : "[]";
  return Intern(absl::StrFormat("[%s,%s,%s]", fields.shapes, fields.types, values));
}

void Parser::MoveAndSort() {
  const auto moved = [&](uint64_t time_ns) {
    return SaturatingSub(time_ns, extent_.start_ns) + ProfilerEvents::kStartNs;
  };
  const auto arrange = [&](auto& list) {
    for (Interval& event : list) event = {moved(event.start_ns), moved(event.end_ns)};
    std::ranges::stable_sort(list, [](const Interval& left, const Interval& right) {
      return left.start_ns != right.start_ns ? left.start_ns < right.start_ns : left.end_ns > right.end_ns;
    });
  };
  arrange(events_.operators);
  arrange(events_.python_calls);
  arrange(events_.api_calls);
  arrange(events_.device_events);
  for (GpuMemoryEvent& event : events_.gpu_memory) event.start_ns = moved(event.start_ns);
  std::ranges::stable_sort(events_.gpu_memory, {}, &GpuMemoryEvent::start_ns);
  events_.end_ns = moved(extent_.end_ns);
  events_.unix_start_ns = base_ns_ + SaturatingSub(extent_.start_ns, kTimeBias);
}

}  // namespace

absl::StatusOr<ProfilerEvents> ParseProfilerTrace(const std::filesystem::path& path,
                                                  const ProgressSink& progress) {
  return Parser(path, progress).Parse();
}

}  // namespace stallwatch

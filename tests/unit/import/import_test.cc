#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <zlib.h>

#include "collector/diagnose/analysis.h"
#include "collector/import/input.h"
#include "tests/unit/catch.h"
#include "tests/unit/scratch.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

// Microseconds from a time at which a double has no room for nanoseconds.
std::string Event(const char* category, const std::string& name, int start_us, int duration_us,
                  const std::string& arguments = "", int thread = 1) {
  return absl::StrFormat(
      R"({"ph": "X", "cat": "%s", "name": "%s", "pid": 9, "tid": %d, "ts": %d.001, "dur": %d.002,)"
      "\n"
      R"( "args": {%s}})",
      category, name, thread, 1'700'000'000'000'000 + start_us, duration_us, arguments);
}

// Each takes 1000 us: 400 for a batch, 200 forward, 200 backward, 100 in the optimizer.
std::vector<std::string> Steps(int count, bool marked = true) {
  std::vector<std::string> events;
  for (int step = 0; step < count; ++step) {
    const int at = step * 1000;
    const std::string sequence = absl::StrFormat(R"("Sequence number": %d)", step);
    const std::string correlation = absl::StrFormat(R"("correlation": %d)", step + 1);
    if (marked)
      events.push_back(Event("user_annotation", absl::StrFormat("ProfilerStep#%d", step + 5), at, 1000));
    events.insert(
        events.end(),
        {Event("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", at, 400),
         Event("python_function", "data.py(7): __getitem__", at + 10, 380),
         Event("cpu_op", "aten::to", at + 410, 10, sequence),
         Event("cpu_op", "aten::linear", at + 450, 100, sequence),
         Event("cuda_runtime", "cudaLaunchKernel", at + 460, 5, correlation),
         Event("kernel", R"(gemm<\"}]\\>)", at + 470, 300, correlation, 7),
         Event("cpu_op", "autograd::engine::evaluate_function: AddmmBackward0", at + 650, 200, sequence, 2),
         Event("user_annotation", "Optimizer.step#SGD.step", at + 880, 100)});
  }
  return events;
}

std::string Trace(const std::vector<std::string>& events, const std::string& more = "") {
  return "{" + more + "\"traceEvents\": [\n" + absl::StrJoin(events, ",\n") + "\n], \"traceName\": \"x\"}\n";
}

fs::path WriteGzip(const fs::path& path, const std::string& text, int times = 1) {
  gzFile file = gzopen(path.c_str(), "wb");
  for (; times > 0; --times) gzwrite(file, text.data(), text.size());
  gzclose(file);
  return path;
}

struct Imported {
  explicit Imported(const fs::path& path) {
    const absl::StatusOr<Input> input = FindInput(path);
    REQUIRE(input.ok());
    const auto result = ReadInput(*input, [&](const pb::Record& record) { analysis.Add(record); });
    said = result.ok() ? absl::StrJoin(*result, "\n") : "error: " + std::string(result.status().message());
    analysis.Finish();
  }
  const Rank& rank(size_t index = 0) const { return *analysis.timeline().ranks().at(index); }
  uint64_t PhaseUs(pb::Phase phase) const { return (rank().history.whole().phase_ns[phase] + 500) / 1000; }

  Analysis analysis;
  std::string said;
};

TEST_CASE("a profiler trace gives steps, phases, GPU time and findings") {
  const Scratch scratch;
  const bool marked = GENERATE(true, false);
  const Imported imported(WriteBytes(scratch / "trace.json", Trace(Steps(4, marked))));
  CHECK(imported.said.empty());
  CHECK(imported.rank().history.steps() == 4);
  CHECK(imported.rank().history.steady().steps == (marked ? 4 : 3));
  CHECK(imported.PhaseUs(pb::PHASE_DATA) == 1600);
  CHECK(imported.PhaseUs(pb::PHASE_FORWARD) == 800);
  CHECK(imported.PhaseUs(pb::PHASE_BACKWARD) == 800);
  CHECK(imported.PhaseUs(pb::PHASE_OPTIMIZER) == 400);
  const GpuTotals& gpu = imported.rank().gpu.whole;
  CHECK(gpu.kernels == 4);
  CHECK(gpu.span_ns == 3'300'002);
  CHECK(gpu.phase_ns[pb::PHASE_FORWARD] == 1'200'008);
  CHECK(imported.analysis.timeline().Kernel(1).name() == R"(gemm<"}]\>)");
  const std::vector<Finding> findings = imported.analysis.Findings();
  REQUIRE(findings.size() == 2);
  CHECK(findings[0].id == "data-starved");
  CHECK(findings[0].location->file() == "data.py");
  // Apart from its wait for batches, the GPU idles for three tenths of a step.
  CHECK(std::pair(findings[1].id, findings[1].severity) ==
        std::pair(std::string("launch-bound"), Severity::kNote));
}

TEST_CASE("the steps of a profiled host that runs ahead are as long as their work on the GPU") {
  const Scratch scratch;
  // The GPU still has 50 ms of earlier work, and then takes 20 ms for each step of 1 ms.
  std::vector<std::string> events = {Event("kernel", "earlier", 0, 50'000, R"("correlation": 1)", 7)};
  for (int step = 0; step < 4; ++step) {
    const std::string correlation = absl::StrFormat(R"("correlation": %d)", step + 10);
    events.insert(events.end(),
                  {Event("user_annotation", absl::StrFormat("ProfilerStep#%d", step + 5), step * 1000, 1000),
                   Event("cpu_op", "aten::mm", step * 1000 + 100, 100),
                   Event("cuda_runtime", "cudaLaunchKernel", step * 1000 + 110, 5, correlation),
                   Event("kernel", "gemm", 50'000 + step * 20'000, 20'000, correlation, 7)});
  }
  const Imported imported(WriteBytes(scratch / "trace.json", Trace(events)));
  const StepAggregate& steps = imported.rank().history.steady();
  CHECK(steps.PerStep(steps.PacedNs()) == Approx(20 * kMillisecond).epsilon(0.001));
}

TEST_CASE("the ranks of a merged trace are kept apart") {
  const Scratch scratch;
  std::vector<std::string> events = Steps(3);
  for (const std::string& event : Steps(2))
    events.push_back(absl::StrReplaceAll(event, {{R"("pid": 9)", R"("pid": 10)"}}));
  const Imported imported(WriteBytes(scratch / "merged.json", Trace(events)));
  REQUIRE(imported.analysis.timeline().ranks().size() == 2);
  for (const size_t rank : {0, 1}) {
    CHECK(imported.rank(rank).history.steps() == 3 - rank);
    CHECK(imported.rank(rank).gpu.whole.kernels == 3 - rank);
  }
}

TEST_CASE("an annotation under another pid makes no second rank") {
  const Scratch scratch;
  std::vector<std::string> events = Steps(1);
  events[0] = absl::StrReplaceAll(events[0], {{R"("pid": 9)", R"("pid": 10)"}});
  CHECK(Imported(WriteBytes(scratch / "trace.json", Trace(events))).analysis.timeline().ranks().size() == 1);
}

TEST_CASE("the arrows in a trace of torch.autograd.profiler are no malformed events") {
  const Scratch scratch;
  const Imported imported(WriteBytes(scratch / "trace.json", R"([
      {"name": "aten::mm", "ph": "X", "ts": 10, "dur": 90, "tid": 1, "pid": "CPU functions", "args": {}},
      {"name": "aten::mm", "ph": "s", "ts": 10, "tid": 1, "pid": "CPU functions", "id": 0, "cat": "cpu_to_cuda", "args": {}}])"));
  CHECK(imported.said.empty());
  CHECK(imported.PhaseUs(pb::PHASE_FORWARD) == 90);
}

TEST_CASE("a batch that no backward pass follows is validation") {
  const Scratch scratch;
  std::vector<std::string> events = Steps(2);
  events.push_back(
      Event("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 2100, 400));
  events.push_back(Event("cpu_op", "aten::linear", 2550, 50));
  const Imported imported(WriteBytes(scratch / "trace.json", Trace(events)));
  CHECK(imported.PhaseUs(pb::PHASE_EVAL) == 450);
  CHECK(imported.PhaseUs(pb::PHASE_DATA) == 800);
}

TEST_CASE("validation that lacks no_grad is validation in a profiler trace too") {
  const Scratch scratch;
  std::vector<std::string> events = Steps(2);
  for (const int at : {2000, 3000}) {
    events.push_back(
        Event("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", at, 400));
    events.push_back(Event("cpu_op", "aten::linear", at + 400 + 1, 599, R"("Sequence number": 9)"));
  }
  const Imported imported(WriteBytes(scratch / "trace.json", Trace(events)));
  CHECK(imported.PhaseUs(pb::PHASE_EVAL) == 1998);
  CHECK(imported.PhaseUs(pb::PHASE_FORWARD) == 400);
}

TEST_CASE("a profiler trace that never goes backward has forward passes, and no validation") {
  const Scratch scratch;
  std::vector<std::string> events;
  for (const int at : {0, 1000, 2000}) {
    events.push_back(Event("user_annotation", absl::StrFormat("ProfilerStep#%d", at + 1), at, 1000));
    events.push_back(Event("cpu_op", "aten::linear", at + 100, 800));
  }
  const Imported imported(WriteBytes(scratch / "trace.json", Trace(events)));
  CHECK(imported.PhaseUs(pb::PHASE_FORWARD) == 2400);
  CHECK(imported.PhaseUs(pb::PHASE_EVAL) == 0);
}

TEST_CASE("compiling in a profiler trace is taken out of the forward pass that it interrupts") {
  const Scratch scratch;
  std::vector<std::string> events = Steps(2);
  events.push_back(Event("user_annotation", "_compile.compile_inner", 560, 40));
  const Imported imported(WriteBytes(scratch / "trace.json", Trace(events)));
  CHECK(imported.PhaseUs(pb::PHASE_COMPILE) == 40);
  CHECK(imported.PhaseUs(pb::PHASE_FORWARD) == 360);
}

TEST_CASE("a profiler trace opens in the forms in which people and tools save it") {
  const Scratch scratch;
  std::vector<std::string> events = Steps(3);
  const std::string plain = Trace(events);
  std::ranges::reverse(events);
  const std::string text =
      GENERATE_REF(as<std::string>(), "\xEF\xBB\xBF" + plain, absl::StrReplaceAll(plain, {{"\n", "\r\n"}}),
                   "[" + absl::StrJoin(events, ",") + "]", "[" + absl::StrJoin(events, ",") + ",]",
                   Trace(events, R"("notes": {"traceEvents": [1, "]"]}, "count": 3, )"),
                   absl::StrReplaceAll(plain, {{R"({"ph": "X",)", "{"}, {"}}", R"(}, "ph": "X"})"}}),
                   absl::StrReplaceAll(plain, {{"300.002", "3.00002e2"}, {R"("tid": 1,)", R"("tid": "1",)"}}),
                   absl::StrReplaceAll(plain, {{"gemm", "g\xFF\tmm"}}));
  for (const fs::path& path :
       {WriteBytes(scratch / "profile.txt", text), WriteGzip(scratch / "profile", text)}) {
    const Imported imported(path);
    CHECK(imported.said.empty());
    CHECK(imported.rank().history.steps() == 3);
    CHECK(imported.rank().gpu.whole.busy_ns == 900'006);
  }
}

TEST_CASE("every prefix of a profiler trace is read as far as it goes, and says so") {
  const Scratch scratch;
  const std::string text = Trace(Steps(1));
  uint64_t kernels = 0;
  for (size_t size = 1; size < text.size() - 1; ++size) {
    const Imported imported(WriteBytes(scratch / "cut.json", text.substr(0, size)));
    CHECK_THAT(imported.said, HasText("is cut off"));
    if (!imported.analysis.timeline().ranks().empty()) kernels = imported.rank().gpu.whole.kernels;
  }
  CHECK(kernels == 1);

  const std::string packed = ReadBytes(WriteGzip(scratch / "whole.gz", Trace(Steps(2000))));
  const Imported half(WriteBytes(scratch / "half.gz", packed.substr(0, packed.size() / 2)));
  CHECK_THAT(half.said, HasText("is cut off"));
  CHECK(half.rank().history.steps() > 500);
  std::string damaged = packed;
  damaged.end()[-6] ^= 1;
  CHECK_THAT(Imported(WriteBytes(scratch / "damaged.gz", damaged)).said, HasText("damaged gzip data"));
}

TEST_CASE("a malformed event is left out and counted") {
  const Scratch scratch;
  std::vector<std::string> events = Steps(2);
  events.insert(events.begin() + 3,
                {R"({"ph": "X", "cat": "kernel", "ts": NaN, "dur": 1})", R"({"name" 3})"});
  const Imported imported(WriteBytes(scratch / "trace.json", Trace(events)));
  CHECK_THAT(imported.said, HasText("has 2 malformed events"));
  CHECK(imported.rank().gpu.whole.kernels == 2);
}

TEST_CASE("a file that is no profiler trace gets a message that names the cause") {
  const Scratch scratch;
  const auto said = [&](const std::string& bytes) {
    return Imported(WriteBytes(scratch / "file", bytes)).said;
  };
  CHECK_THAT(said(""), HasText("is empty"));
  CHECK_THAT(said("step,loss\n"), HasText("neither a stallwatch trace nor a PyTorch profiler trace"));
  CHECK_THAT(said(R"({"lr": 0.1})"), HasText("has no events of the PyTorch profiler"));
  CHECK_THAT(said(Trace({Event("v8", "Compile", 0, 5)})), HasText("has no events of the PyTorch profiler"));
  CHECK_THAT(said("\xFF\xFE{"), HasText("UTF-16"));
  CHECK_THAT(said("{\"a\": " + std::string(100000, '[')), HasText("nests over 256 deep"));
  CHECK_THAT(said("{\"a\": \"" + std::string(65 << 20, 'a')), HasText("has a value of over 64 MiB"));
  CHECK_THAT(Imported(WriteGzip(scratch / "bomb", std::string(1 << 20, ' '), 80)).said,
             HasText("expands over 250 times"));
}

TEST_CASE("a folder of profiler traces is a job, with the latest trace of each rank") {
  const Scratch scratch;
  WriteBytes(scratch / "a.json", Trace(Steps(2), R"("distributedInfo": {"rank": 1, "world_size": 2},)"));
  WriteGzip(scratch / "worker0.1.pt.trace.json.gz", Trace(Steps(3), R"("baseTimeNanoseconds": 5000,)"));
  WriteBytes(scratch / "worker0.2.pt.trace.json", Trace(Steps(4)));
  WriteBytes(scratch / "config.json", "{}");
  const Imported imported(scratch.path());
  REQUIRE(imported.analysis.timeline().ranks().size() == 2);
  CHECK(imported.rank(0).history.steps() == 3);
  CHECK(imported.rank(1).history.steps() == 2);
  CHECK(imported.rank(1).info.clock_offset_ns() == -5000);
  CHECK_THAT(imported.said, HasText("config.json is JSON, but"));
  CHECK_THAT(imported.said, HasText("worker0.2.pt.trace.json is left out"));
}

}  // namespace
}  // namespace stallwatch

// Fuzzes the import of PyTorch profiler traces, and the reports made from them. The seeds have one event on
// each line, so that the mutator can move whole events.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <random>

#include "tests/fuzz/every_report.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/unit/scratch.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace stallwatch {
namespace {

std::string Step(int start) {
  std::string events;
  const auto add = [&](const char* category, const char* name, int at, int length,
                       const std::string& arguments) {
    absl::StrAppendFormat(
        &events, R"({"ph":"X","cat":"%s","name":"%s","pid":1,"tid":1,"ts":%d.5,"dur":%d,"args":{%s}},)",
        category, name, start + at, length, arguments);
    events += '\n';
  };
  const std::string node = absl::StrCat(R"("Fwd thread id":1,"Sequence number":)", start);
  const auto launch = [&](int number) {
    return absl::StrCat(R"("device":0,"stream":7,"bytes":8,"correlation":)", start + number);
  };
  add("user_annotation", "ProfilerStep#1", 0, 990, "");
  add("python_function", "train.py(3): main", 1, 980, "");
  add("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 10, 100, "");
  add("cpu_op", "aten::select", 200, 50, node + R"(,"Call stack":"model.py(9): forward;train.py(3): main")");
  add("python_function", "nn.Module: Conv2d_0", 190, 100, "");
  add("cpu_op", "aten::convolution", 205, 40,
      R"("Input Dims":[[8,3,32,32],[16,3,3,3],[],[],[],[],[],[],[]],"Input type":["float","float"],)"
      R"("Concrete Inputs":["","","","[1, 1]","[1, 1]","[1, 1]","False","[0, 0]","1"])");
  add("cpu_op", "aten::mm", 310, 40,
      R"("Input Dims":[[64,32],[32,16]],"Input type":["c10::Half","c10::Half"])");
  add("cuda_runtime", "cudaLaunchKernel", 210, 10, launch(1));
  add("kernel", "gemm", 230, 100, launch(1));
  add("cpu_op", "autograd::engine::evaluate_function: SelectBackward0", 300, 400, node);
  add("user_annotation", "nccl:all_reduce", 500, 30, "");
  add("cuda_runtime", "cudaMemcpyAsync", 710, 10, launch(2));
  add("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", 730, 5, launch(2));
  add("cuda_runtime", "cudaStreamSynchronize", 725, 20, launch(3));
  add("user_annotation", "Optimizer.step#SGD.step", 800, 100, "");
  return events;
}

// Changes one number, or removes or copies one event. Most changes of a single byte would only make the JSON
// malformed.
void ChangeNumberOrLine(std::string& text, std::mt19937& random) {
  constexpr const char* kValues[] = {"0",     "-1",    "2",    "1500", "4294967296", "9223372036854775807",
                                     "1e308", "-1e18", "null", "\"x\""};
  const auto any_line = [&] { return text.rfind('\n', random() % (text.size() + 1)) + 1; };
  if (random() % 4 == 0) {
    const size_t begin = any_line();
    const std::string line = text.substr(begin, text.find('\n', begin) + 1 - begin);
    if (random() % 2 == 0) text.erase(begin, line.size());
    if (random() % 2 == 0) text.insert(any_line(), line);
    return;
  }
  const size_t colon = text.find("\":", random() % (text.size() + 1));
  if (colon == std::string::npos) return;
  const size_t end = text.find_first_not_of("0123456789-.e", colon + 2);
  if (end != colon + 2) text.replace(colon + 2, end - colon - 2, kValues[random() % std::size(kValues)]);
}

}  // namespace

void Fuzz(std::string_view input) {
  static const Scratch scratch;
  WriteEveryReport({.format = Input::kProfilerTrace, .files = {WriteBytes(scratch / "trace.json", input)}},
                   /*reanalyse=*/true);
}

std::vector<std::string> Seeds() {
  const std::string events =
      Step(1000) + Step(2000) + Step(3000) +
      R"({"ph":"i","name":"[memory]","pid":1,"tid":1,"ts":3100,"args":{"Device Type":1,"Total Allocated":9,"Total Reserved":9}})";
  return {R"({"baseTimeNanoseconds":5,"distributedInfo":{"backend":"nccl","rank":1,"world_size":2},)"
          R"("deviceProperties":[{"id":0,"name":"T4","computeMajor":7,"computeMinor":5,"totalGlobalMem":9}],)"
          "\"traceEvents\":[\n" +
              events + "]}",
          "[\n" + events + "]"};
}

}  // namespace stallwatch

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  std::mt19937 random(seed);
  std::string text(reinterpret_cast<char*>(data), size);
  for (uint32_t changes = 1 + random() % 8; changes > 0; --changes)
    stallwatch::ChangeNumberOrLine(text, random);
  if (text.size() > room || random() % 4 == 0) return LLVMFuzzerMutate(data, size, room);
  std::ranges::copy(text, data);
  return text.size();
}

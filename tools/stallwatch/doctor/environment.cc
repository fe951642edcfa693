#include "tools/stallwatch/doctor/environment.h"

#include <chrono>
#include <cstdlib>
#include <future>
#include <thread>

#include "collector/live/observe/proc.h"
#include "tools/stallwatch/doctor/scripts.h"
#include "tools/stallwatch/doctor/subprocess.h"

namespace stallwatch::doctor {
namespace {

// Without persistence mode, a driver takes a few seconds to wake eight GPUs.
constexpr std::chrono::seconds kLongestWaitForDriver(30);

void AddFact(const nlohmann::json& fact, Environment& environment) {
  const auto take = [&](const char* key, std::string& field) {
    if (fact.contains(key)) field = TextOf(fact, key);
  };
  take("python", environment.python_version);
  take("executable", environment.executable);
  take("import_error", environment.import_error);
  take("torch", environment.torch_version);
  take("cuda", environment.cuda_version);
  take("cuda_error", environment.cuda_error);
  for (const nlohmann::json& folder : fact.value("folders", nlohmann::json::array())) {
    if (folder.is_string()) environment.folders.push_back(folder);
  }
  if (fact.contains("gpu")) {
    environment.gpus.push_back(
        {TextOf(fact, "gpu"), static_cast<int>(NumberOf(fact, "capability")), NumberOf(fact, "memory")});
  }
  if (fact.contains("gpu_error") && !environment.gpus.empty())
    environment.gpus.back().error = TextOf(fact, "gpu_error");
}

void AskPython(const Options& options, Environment& environment) {
  Outcome outcome;
  for (const std::string& python :
       options.python.empty() ? std::vector<std::string>{"python", "python3"} : std::vector{options.python}) {
    environment.python = python;
    outcome = RunProgram({python, "-c", kDescribePythonScript}, options.python_seconds);
    if (!outcome.output.empty()) break;
  }
  environment.failure = outcome.failure;
  for (const nlohmann::json& fact : outcome.Objects()) AddFact(fact, environment);
}

// A call into a broken driver may never return, so it is made on a thread that can be left behind.
void AskDriver(Environment& environment) {
  using Answer = absl::StatusOr<std::pair<GpuDriver, std::vector<GpuDevice>>>;
  std::packaged_task<Answer()> ask([]() -> Answer {
    const absl::StatusOr<std::unique_ptr<Nvml>> nvml = Nvml::Open();
    if (!nvml.ok()) return nvml.status();
    return std::pair((*nvml)->driver(), (*nvml)->devices());
  });
  std::future<Answer> future = ask.get_future();
  std::thread(std::move(ask)).detach();
  const Answer answer = future.wait_for(kLongestWaitForDriver) == std::future_status::ready
                            ? future.get()
                            : absl::DeadlineExceededError("the driver does not answer");
  if (answer.ok()) std::tie(environment.driver, environment.driver_gpus) = *answer;
  environment.nvml_error = std::string(answer.status().message());
}

}  // namespace

std::set<int> Environment::Capabilities() const {
  std::set<int> capabilities;
  for (const TorchGpu& gpu : gpus) capabilities.insert(gpu.capability);
  if (capabilities.empty()) {
    for (const GpuDevice& gpu : driver_gpus) capabilities.insert(gpu.capability);
  }
  capabilities.erase(0);
  return capabilities;
}

Environment DescribeEnvironment(const Options& options) {
  Environment environment;
  AskPython(options, environment);
  AskDriver(environment);
  environment.has_hardware =
      HasNvidiaHardware() || !environment.driver_gpus.empty() || !environment.gpus.empty();
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  environment.gpus_hidden = visible != nullptr && (visible[0] == '\0' || visible[0] == '-');
  return environment;
}

}  // namespace stallwatch::doctor

// The shim's GPU records and tables, as the collector reads them.
#include "collector/live/gpu/gpu_watcher.h"

#include <memory>
#include <vector>

#include "collector/live/rings/ring_reader.h"
#include "shim/events/gpu_records.h"
#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

struct Fixture {
  shim::RecordWriter Writer() { return {shared->threads[0].ring, buffer, kSecond}; }

  void Launch(uint32_t slot, uint32_t row, wire::Event mark, uint32_t times = 1) {
    shared->threads_used = std::max(shared->threads_used.load(), slot + 1);
    LaunchTable& table = shared->cuda.launches[slot];
    table.last_row = std::max(table.last_row.load(), row);
    table.counts[row][static_cast<uint32_t>(mark)] += times;
    shared->cuda.last_launches.Add(LaunchTable::KernelId(slot, row));
  }

  void Drain() {
    DrainRing(shared->threads[0].ring, [&](std::string_view bytes) {
      pb::Record record;
      REQUIRE(record.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())));
      if (!gpu.Take(record)) records.push_back(record);
    });
  }

  std::vector<pb::Record> Written(pb::Record::BodyCase kind) const {
    std::vector<pb::Record> found = records;
    std::erase_if(found, [&](const pb::Record& record) { return record.body_case() != kind; });
    return found;
  }

  std::vector<char> buffer = std::vector<char>(48 << 10);
  std::vector<pb::Record> records;
  std::unique_ptr<SharedProcess> shared = std::make_unique<SharedProcess>();
  HostGpus host{GpuTimingMode::kAuto, [this](const pb::Record& record) { records.push_back(record); }};
  GpuWatcher gpu{host, 1, 1, *shared, host.sink};
};

TEST_CASE_METHOD(Fixture, "a window asks for a profile of all the passes of a step") {
  pb::Record record;
  record.mutable_step()->set_backward_passes(2);
  gpu.AddStep(record);
  record.mutable_gpu_timing()->set_state(pb::GpuTiming::ON);
  gpu.Take(record);
  CHECK(shared->profiled_steps_wanted == 1);
  CHECK(shared->passes_for_lines == 2);
  CHECK(shared->passes_for_work == 2);
}

TEST_CASE_METHOD(Fixture, "a kernel that two threads and CUPTI name is one kernel, demangled") {
  constexpr uint32_t kCuptiId = 1U << 31;
  shim::WriteKernelName(Writer(), LaunchTable::KernelId(0, 1), "_Z4scanIfEvPT_", "/lib/scan.so");
  shim::WriteKernelName(Writer(), LaunchTable::KernelId(1, 1), "_Z4scanIfEvPT_", "/lib/scan.so");
  shim::WriteKernelName(Writer(), kCuptiId, "_Z4scanIfEvPT_", "");
  const shim::GpuWorkItem item{wire::GpuWorkKind::kKernel, kCuptiId, 10, 20, 30, 1, 7, true};
  shim::WriteGpuWork(Writer(), {&item, 1});
  Launch(0, 1, wire::Event::kForward, 3);
  Launch(1, 1, wire::Event::kForward, 4);
  Launch(1, 1, wire::Event::kBackwardBegin, 5);
  Drain();
  gpu.Pulse(2 * kSecond);

  REQUIRE(Written(pb::Record::kKernelName).size() == 1);
  CHECK(host.kernels.Find(1).name() == "void scan<float>(float*)");
  const pb::Launches launches = Written(pb::Record::kLaunches).at(0).launches();
  REQUIRE(launches.kernels_size() == 2);
  CHECK((launches.kernels(0).mark() == pb::Boundary::FORWARD && launches.kernels(0).count() == 7));
  CHECK((launches.kernels(1).mark() == pb::Boundary::BACKWARD_BEGIN && launches.kernels(1).count() == 5));
  const pb::GpuWork::Item work = Written(pb::Record::kGpuWork).at(0).gpu_work().items(0);
  CHECK(std::tuple(work.kernel(), work.launch_ns(), work.start_ns(), work.duration_ns(), work.device(),
                   work.stream(), work.follows_sync()) == std::tuple(1, 10, 20, 30, 1, 7, true));
}

TEST_CASE_METHOD(Fixture, "launches wait for their kernel's name, and counts may wrap") {
  Launch(0, 1, wire::Event::kForward, UINT32_MAX);
  gpu.Pulse(kSecond);
  CHECK(Written(pb::Record::kLaunches).empty());
  shim::WriteKernelName(Writer(), 1, "late", "");
  Drain();
  gpu.Pulse(2 * kSecond);
  Launch(0, 1, wire::Event::kForward, 3);
  Launch(0, 2, wire::Event::kForward, 9);  // never named
  gpu.Finish(3 * kSecond);

  const std::vector<pb::Record> written = Written(pb::Record::kLaunches);
  REQUIRE(written.size() == 2);
  CHECK(written[0].launches().kernels(0).count() == UINT32_MAX);
  CHECK((written[1].launches().kernels(0).kernel() == 0 && written[1].launches().kernels(0).count() == 9));
  CHECK((written[1].launches().kernels(1).kernel() == 1 && written[1].launches().kernels(1).count() == 3));
}

TEST_CASE_METHOD(Fixture, "a snapshot has the last launches since a synchronisation, whatever the cursors") {
  shim::WriteKernelName(Writer(), 1, "done", "");
  shim::WriteKernelName(Writer(), 2, "hung", "");
  Drain();
  Launch(0, 1, wire::Event::kForward);
  shared->cuda.last_launches.finished = 1;
  Launch(0, 2, wire::Event::kForward);
  pb::Snapshot snapshot;
  gpu.AddLastKernels(snapshot);
  REQUIRE(snapshot.last_kernels_size() == 1);
  CHECK(host.kernels.Find(snapshot.last_kernels(0)).name() == "hung");

  shared->cuda.last_launches.finished = 1000000;
  shared->cuda.launches[0].last_row = UINT32_MAX;
  shared->threads_used = UINT32_MAX;
  snapshot.Clear();
  gpu.AddLastKernels(snapshot);
  gpu.Finish(kSecond);
  CHECK(snapshot.last_kernels_size() == LastLaunches::kKept);
}

TEST_CASE_METHOD(Fixture, "an error names its kernels by the trace's ids") {
  shim::WriteKernelName(Writer(), 70, "first", "");
  shim::WriteKernelName(Writer(), 80, "second", "/no/such/library.so");
  const uint32_t last_kernels[] = {70, 99, 70};
  shim::WriteCudaError(Writer(), {"cudaLaunchKernel", 209, 5, false, last_kernels, 80, 64});
  Drain();
  const pb::CudaError error = Written(pb::Record::kCudaError).at(0).cuda_error();
  CHECK(std::vector(error.last_kernels().begin(), error.last_kernels().end()) ==
        std::vector<uint32_t>{1, 0, 1});
  CHECK(std::tuple(error.call(), error.code(), error.stack(), error.kernel(), error.bytes()) ==
        std::tuple("cudaLaunchKernel", 209, 5, 2, 64));
  CHECK(error.architectures().empty());
}

}  // namespace
}  // namespace stallwatch

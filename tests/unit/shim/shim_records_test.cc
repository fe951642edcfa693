// The shim encodes its records without protobuf's library. These tests decode them with it.
#include <memory>
#include <sstream>

#include "collector/live/rings/ring_reader.h"
#include "proto/records.pb.h"
#include "shim/core/host_records.h"
#include "shim/events/gpu_records.h"
#include "shim/events/group_records.h"
#include "tests/unit/catch.h"

namespace stallwatch::shim {
namespace {

// Beyond 32 bits, so that a field of the wrong width shows.
constexpr uint64_t kBig = uint64_t{1} << 40;
constexpr FrameText kFrame = {"train.py", "main", 7};

class Written {
 public:
  RecordWriter Writer() { return {*ring_, buffer_, kBig}; }
  uint64_t dropped() const { return ring_->dropped; }

  // The one record since the last call.
  pb::Record Take() {
    std::vector<pb::Record> records;
    DrainRing(*ring_, [&](std::string_view bytes) {
      REQUIRE(records.emplace_back().ParseFromString(std::string(bytes)));
    });
    REQUIRE(records.size() == 1);
    CHECK(records[0].time_ns() == kBig);
    return records[0];
  }

 private:
  std::unique_ptr<Ring> ring_ = std::make_unique<Ring>();
  std::vector<char> buffer_ = std::vector<char>(8192);
};

template <typename... Values>
std::string Text(const Values&... values) {
  std::ostringstream text;
  ((text << values << '|'), ...);
  return text.str();
}

std::string Text(const pb::Frame& frame) { return Text(frame.file(), frame.function(), frame.line()); }

TEST_CASE("the generated enums have the numbers that protoc gives them") {
  CHECK(static_cast<int>(wire::WaitKind::kGpuMemory) == pb::WAIT_GPU_MEMORY);
  CHECK(static_cast<int>(wire::WaitKind::kCount) == pb::WaitKind_ARRAYSIZE);
  CHECK(static_cast<int>(wire::Event::kForwardNoGrad) == pb::Boundary::FORWARD_NO_GRAD);
  CHECK(int{wire::kWeightsUnseen} == pb::Boundary::WEIGHTS_UNSEEN);
  CHECK(int{wire::kLaunches} == pb::COUNTER_LAUNCHES);
  CHECK(int{wire::kCounterEnd} == pb::Counter_ARRAYSIZE);
}

TEST_CASE("the records of the training loop follow the schema") {
  Written written;
  const uint64_t counts[] = {0, 0, kBig};
  written.Writer().Boundary({wire::Event::kOptimizerEnd, wire::kInData, kBig + 1, counts});
  const pb::Boundary boundary = written.Take().boundary();
  CHECK(Text(boundary.event(), boundary.flags(), boundary.optimizer()) == Text(8, 1, kBig + 1));
  REQUIRE(boundary.counts_size() == 1);
  CHECK(Text(boundary.counts(0).counter(), boundary.counts(0).value()) == Text(2, kBig));

  const std::vector<uint64_t> all_counts(wire::kCounterEnd, UINT64_MAX);
  written.Writer().Boundary({wire::Event::kOptimizerEnd, UINT32_MAX, UINT64_MAX, all_counts});
  const pb::Boundary fullest = written.Take().boundary();
  REQUIRE(fullest.counts_size() == wire::kCounterEnd);
  CHECK(Text(fullest.flags(), fullest.counts().rbegin()->value()) == Text(UINT32_MAX, UINT64_MAX));

  written.Writer().Boundary({wire::Event::kOptimizerEnd, UINT32_MAX, UINT64_MAX});
  const pb::Boundary plain = written.Take().boundary();
  CHECK(Text(plain.event(), plain.flags(), plain.optimizer(), plain.counts_size()) ==
        Text(8, UINT32_MAX, UINT64_MAX, 0));

  written.Writer().Boundary({wire::Event::kTakesOver, wire::kInData, kBig + 1, {}, 7});
  const pb::Boundary numbered = written.Take().boundary();
  CHECK(Text(numbered.event(), numbered.flags(), numbered.optimizer(), numbered.thread()) ==
        Text(15, 1, kBig + 1, 7));

  const PythonFrame frames[] = {{.address = kBig}, {.address = 8}};
  written.Writer().ModuleCall({kBig + 1, true, kBig + 2, false, frames});
  const pb::ModuleCall call = written.Take().module_call();
  CHECK(Text(call.stack(), call.training(), call.calls(), call.has_optimizer()) ==
        Text(kBig + 1, true, kBig + 2, false));
  CHECK(std::vector(call.frame_addresses().begin(), call.frame_addresses().end()) ==
        std::vector<uint64_t>{kBig, 8});

  written.Writer().Construction(kBig + 1, kBig + 2);
  const pb::Construction construction = written.Take().construction();
  CHECK(Text(construction.stack(), construction.optimizer()) == Text(kBig + 1, kBig + 2));

  written.Writer().Wait(wire::WaitKind::kSleep, kBig + 1, kBig + 2);
  const pb::Wait wait = written.Take().wait();
  CHECK(Text(wait.kind(), wait.stack(), wait.duration_ns()) == Text(pb::WAIT_SLEEP, kBig + 1, kBig + 2));

  written.Writer().Stack(kBig, 2, [](int) { return kFrame; });
  const pb::Stack stack = written.Take().stack();
  REQUIRE(stack.frames_size() == 2);
  CHECK(Text(stack.id(), Text(stack.frames(1))) == Text(kBig, "train.py|main|7|"));

  written.Writer().Loader({kBig, 3, kBig + 1});
  const pb::Loader loader = written.Take().loader();
  CHECK(Text(loader.batches(), loader.workers(), loader.stack()) == Text(kBig, 3, kBig + 1));

  const NodeGroup groups[] = {{"MulBackward0", kBig, kBig + 1, kBig + 2, {9}}};
  written.Writer().NodeProfile({.nodes = groups, .backward_ns = kBig + 3});
  const pb::NodeProfile profile = written.Take().node_profile();
  REQUIRE(profile.groups_size() == 1);
  const pb::NodeProfile::Group& group = profile.groups(0);
  CHECK((group.kernels_size() == 1 && group.kernels(0) == 9));
  CHECK(Text(group.name(), group.stack(), group.count(), group.duration_ns(), profile.backward_ns()) ==
        Text("MulBackward0", kBig, kBig + 1, kBig + 2, kBig + 3));

  WriteLoss(written.Writer(), wire::LossKind::kInfinite, kBig, kBig + 1);
  const pb::Loss loss = written.Take().loss();
  CHECK(Text(loss.kind(), loss.stack(), loss.unseen_passes()) == Text(pb::Loss::INFINITE, kBig, kBig + 1));
}

TEST_CASE("the records of the job's state follow the schema") {
  Written written;
  written.Writer().FailedImport("fused", kFrame);
  const pb::FailedImport import = written.Take().failed_import();
  CHECK(Text(import.module(), Text(import.place())) == "fused|train.py|main|7||");

  written.Writer().BlindSpot("stacks");
  CHECK(written.Take().blind_spot().what() == "stacks");

  written.Writer().Versions("3.12", "2.5", "/not\xFFtext", true);
  const pb::Versions versions = written.Take().versions();
  CHECK(Text(versions.python(), versions.torch(), versions.torch_folder(), versions.built_with_cuda()) ==
        "3.12|2.5|/not\xFFtext|1|");

  for (int on = 0; on < 3; ++on) {
    WriteStatus(written.Writer(),
                {on == 0, kBig, on == 1, on == 2, 4, 5, kBig + 1, on == 1, kBig + 2, on == 2});
    const pb::Status status = written.Take().status();
    CHECK(Text(status.anomaly_mode(), status.anomaly_stack(), status.launch_blocking(), status.gpus_hidden(),
               status.torch_threads(), status.gpu_allocated_mib(),
               status.allocator_retries()) == Text(on == 0, kBig, on == 1, on == 2, 4, 5, kBig + 1));
    CHECK(Text(status.gc_disabled(), status.allocator_frees(), status.cudnn_benchmark()) ==
          Text(on == 1, kBig + 2, on == 2));
  }

  WriteGuardFailure(written.Writer(), "size", kFrame);
  const pb::GuardFailure failure = written.Take().guard_failure();
  CHECK(Text(failure.reason(), Text(failure.function())) == "size|train.py|main|7||");

  WriteException(written.Writer(), "ValueError", "no good", kBig);
  const pb::Exception exception = written.Take().exception();
  CHECK(Text(exception.type(), exception.message(), exception.stack()) ==
        Text("ValueError", "no good", kBig));
}

TEST_CASE("the records about GPUs follow the schema") {
  Written written;
  written.Writer().CudaQuery(kBig, 2);
  const pb::CudaQuery query = written.Take().cuda_query();
  CHECK(Text(query.stack(), query.devices()) == Text(kBig, 2));

  const uint32_t kernels[] = {11, 12};
  WriteCudaError(written.Writer(), {"cudaMalloc", -2, kBig, true, kernels, 13, kBig + 1, 14});
  const pb::CudaError error = written.Take().cuda_error();
  CHECK(error.device() == 14);
  REQUIRE(error.last_kernels_size() == 2);
  CHECK(Text(error.call(), error.code(), error.stack(), error.is_nccl(), error.last_kernels(1),
             error.kernel(), error.bytes()) == Text("cudaMalloc", -2, kBig, true, 12, 13, kBig + 1));

  WriteKernelName(written.Writer(), 5, "gemm", "libcublas.so");
  const pb::KernelName name = written.Take().kernel_name();
  CHECK(Text(name.id(), name.name(), name.library()) == "5|gemm|libcublas.so|");

  WriteGpuCall(written.Writer(), {wire::GpuCallKind::kFree, kBig, kBig + 1, kBig + 2});
  const pb::GpuCall call = written.Take().gpu_call();
  CHECK(Text(call.kind(), call.stack(), call.count(), call.bytes()) ==
        Text(pb::GpuCall::FREE, kBig, kBig + 1, kBig + 2));

  const GpuWorkItem items[] = {
      {wire::GpuWorkKind::kMemset, 3, kBig, kBig + 1, kBig + 2, 4, 5, true, kBig + 3}};
  WriteGpuWork(written.Writer(), items);
  const pb::GpuWork work = written.Take().gpu_work();
  REQUIRE(work.items_size() == 1);
  const pb::GpuWork::Item& item = work.items(0);
  CHECK(Text(item.kind(), item.kernel(), item.launch_ns(), item.start_ns(), item.duration_ns(), item.device(),
             item.stream(),
             item.follows_sync()) == Text(pb::GpuWork::MEMSET, 3, kBig, kBig + 1, kBig + 2, 4, 5, true));

  CHECK(item.stack() == kBig + 3);

  WriteGpuTiming(written.Writer(), wire::GpuTimingState::kLost, kBig, kBig - 1);
  const pb::GpuTiming timing = written.Take().gpu_timing();
  CHECK(Text(timing.state(), timing.until_ns(), timing.from_ns()) ==
        Text(pb::GpuTiming::LOST, kBig, kBig - 1));

  WriteGpuMarks(written.Writer(), {}, 0);
  CHECK(written.Take().gpu_marks().begins());

  const GpuMarkRecord passed[] = {{kBig, kBig + 1, std::nullopt, true, 3, true}, {kBig + 2, 0, 0, false}};
  WriteGpuMarks(written.Writer(), passed, 0b1010);
  const pb::GpuMarks marks = written.Take().gpu_marks();
  REQUIRE(marks.marks_size() == 2);
  const pb::GpuMarks::Mark& first = marks.marks(0);
  CHECK(Text(first.boundary_ns(), first.unreached_ns(), first.has_elapsed_ns(), first.follows_gap()) ==
        Text(kBig, kBig + 1, false, true));
  CHECK(Text(first.device(), first.has_more_devices()) == Text(3, true));
  CHECK(marks.marks(1).has_elapsed_ns());
  CHECK(marks.used_devices() == 0b1010);

  WriteGpuDevice(written.Writer(), {1, "H100", "GPU-1", 90, 81559});
  const pb::GpuDevice device = written.Take().gpu_device();
  CHECK(Text(device.index(), device.name(), device.uuid(), device.capability(), device.memory_mib()) ==
        "1|H100|GPU-1|90|81559|");

  WriteRange(written.Writer(), "epoch", kBig, 9);
  const pb::Range range = written.Take().range();
  CHECK(Text(range.name(), range.duration_ns(), range.tid()) == Text("epoch", kBig, 9));
}

TEST_CASE("the records about ranks follow the schema") {
  Written written;
  WriteGroup(written.Writer(), {kBig, 8, 3, true, 5});
  const pb::Group group = written.Take().group();
  CHECK(group.device() == 5);
  CHECK(Text(group.id(), group.size(), group.position(), group.is_nccl()) == Text(kBig, 8, 3, true));

  const Ticket ticket = {kBig, kBig + 1};
  WriteArrival(written.Writer(),
               {ticket, kBig + 2, wire::CollectiveKind::kSend, kBig + 3, kBig + 4, kAnyPeer});
  pb::Collective call = written.Take().collective();
  CHECK(Text(call.group(), call.ticket(), call.sequence(), call.kind(), call.bytes(), call.stack(),
             call.peer()) ==
        Text(kBig, kBig + 1, kBig + 2, pb::Collective::SEND, kBig + 3, kBig + 4, UINT32_MAX));

  WriteQueued(written.Writer(), ticket, false);
  call = written.Take().collective();
  CHECK(Text(call.ticket(), call.has_queued(), call.queued()) == Text(kBig + 1, true, false));

  for (const bool failed : {false, true}) {
    WriteCompletion(written.Writer(), ticket, {failed, kBig + 2, "timeout"});
    call = written.Take().collective();
    CHECK(Text(call.ticket(), call.completed(), call.failed(), call.bytes(), call.error()) ==
          Text(kBig + 1, true, failed, kBig + 2, "timeout"));
  }
}

TEST_CASE("a record that outgrows the buffer at any byte is dropped and counted") {
  Written written;
  for (size_t size = 8150; size < 8200; ++size) {
    const uint64_t dropped = written.dropped();
    written.Writer().FailedImport(std::string(size, 'x'), kFrame);
    if (written.dropped() == dropped) CHECK(written.Take().failed_import().place().line() == kFrame.line);
  }
  CHECK((written.dropped() > 0 && written.dropped() < 50));
}

TEST_CASE("a stack that outgrows the buffer loses its outer frames") {
  Written written;
  CHECK(written.Writer().Stack(1, 10'000, [](int) { return kFrame; }));
  CHECK(written.Take().stack().frames_size() > 100);
}

}  // namespace
}  // namespace stallwatch::shim

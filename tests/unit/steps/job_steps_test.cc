// The phases that samples, waits, GPU calls and launches get from the spans in which they fell.
#include "collector/steps/job_steps.h"

#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>

#include <map>
#include <string>
#include <utility>

#include "tests/unit/catch.h"

namespace stallwatch {
namespace {

// Plays raw records, a letter each. D is a batch, F a module call and f one without gradients, B backward, O
// an optimizer, C compiled code, P a pulse and X the exit. Each of the first six holds one record of the kind
// under test, whose stack is its letter, and one launch of the kernel of that letter.
class RawJob {
 public:
  RawJob(pb::Record::BodyCase kind, std::string_view letters) : kind_(kind) {
    Write(kRank, [](pb::Record& record) { record.mutable_joined(); });
    Write(kRank, [](pb::Record& record) { record.mutable_process_info()->set_role(pb::Process::RANK); });
    Write(kWorker, [](pb::Record& record) { record.mutable_joined()->set_parent(kRank); });
    Write(kWorker, [](pb::Record& record) {
      record.mutable_process_info()->set_role(pb::Process::WORKER);
      record.mutable_process_info()->set_owner(kRank);
    });
    Play(letters);
  }

  void Play(std::string_view letters) {
    for (const char letter : letters) PlayLetter(letter);
  }

  void SampleWorker() {
    Write(kWorker, [](pb::Record& record) { record.mutable_sample()->set_stack('W'); });
  }
  void EndWorker() {
    Write(kWorker, [](pb::Record& record) { record.mutable_exit(); });
  }

  // Reads the drafts too, as a reader does if the collector is killed now.
  void CutOff() {
    Write(0, [](pb::Record& record) { record.mutable_tick(); });
    const pb::Chunk chunk = steps_.Drafts(now_ns_);
    for (const pb::Record& draft : chunk.drafts()) Read(draft);
  }

  // Returns how often each letter has come out in each phase, as in "B backward 2, f eval 1".
  std::string Labels() const {
    std::string text;
    for (const auto& [label, count] : labels_)
      absl::StrAppend(&text, text.empty() ? "" : ", ", label, " ", count);
    return text;
  }

 private:
  using Boundary = pb::Boundary;
  static constexpr uint32_t kRank = 1;
  static constexpr uint32_t kWorker = 2;

  void PlayLetter(char letter) {
    const auto scope = [&](Boundary::Event begin, uint32_t flag, Boundary::Event end) {
      Pass(begin, flag);
      Work(letter);
      Pass(end, 0);
    };
    if (letter == 'D') scope(Boundary::DATA_BEGIN, Boundary::IN_DATA, Boundary::DATA_END);
    if (letter == 'B') scope(Boundary::BACKWARD_BEGIN, Boundary::IN_BACKWARD, Boundary::BACKWARD_END);
    if (letter == 'O') scope(Boundary::OPTIMIZER_BEGIN, Boundary::IN_OPTIMIZER, Boundary::OPTIMIZER_END);
    if (letter == 'C') scope(Boundary::COMPILED_BEGIN, Boundary::IN_COMPILED, Boundary::COMPILED_END);
    if (letter == 'F' || letter == 'f') {
      Pass(letter == 'F' ? Boundary::FORWARD : Boundary::FORWARD_NO_GRAD, 0);
      Work(letter);
    }
    if (letter != 'P' && letter != 'X') return;
    Write(kRank, [&](pb::Record& record) { record.mutable_launches()->Swap(&table_); });
    Write(kRank, [](pb::Record& record) { record.mutable_pulse(); });
    if (letter == 'X') Write(kRank, [](pb::Record& record) { record.mutable_exit(); });
  }

  void Pass(Boundary::Event event, uint32_t flags) {
    Write(kRank, [&](pb::Record& record) {
      Boundary& boundary = *record.mutable_boundary();
      boundary.set_event(event);
      boundary.set_flags(flags | Boundary::HAS_OPTIMIZER);
      if (launches_in_span_ == 0) return;
      pb::Count& count = *boundary.add_counts();
      count.set_counter(pb::COUNTER_LAUNCHES);
      count.set_value(launches_in_span_);
    });
    launches_in_span_ = 0;
    mark_ = LaunchTable::MarkAfter(mark_, static_cast<wire::Event>(event));
  }

  void Work(char letter) {
    if (kind_ == pb::Record::kLaunches) return Launch(letter);
    Write(kRank, [&](pb::Record& record) {
      if (kind_ == pb::Record::kSample) record.mutable_sample()->set_stack(letter);
      if (kind_ == pb::Record::kWait) record.mutable_wait()->set_stack(letter);
      if (kind_ == pb::Record::kCudaError) record.mutable_cuda_error()->set_stack(letter);
      if (kind_ != pb::Record::kGpuCall) return;
      record.mutable_gpu_call()->set_stack(letter);
      record.mutable_gpu_call()->set_count(1);
    });
  }

  void Launch(char kernel) {
    ++launches_in_span_;
    for (pb::KernelTotal& total : *table_.mutable_kernels()) {
      if (std::cmp_equal(total.kernel(), int{kernel}) && total.mark() == mark_)
        return total.set_count(total.count() + 1);
    }
    pb::KernelTotal& total = *table_.add_kernels();
    total.set_kernel(kernel);
    total.set_mark(mark_);
    total.set_count(1);
  }

  void Write(uint32_t process, absl::FunctionRef<void(pb::Record&)> fill) {
    now_ns_ += kMillisecond;
    pb::Record record = NewRecord(process, now_ns_);
    fill(record);
    steps_.Add(record);
  }

  void Read(const pb::Record& record) {
    const auto add = [&](uint64_t letter, pb::Phase phase, uint64_t count) {
      labels_[std::string{static_cast<char>(letter), ' '}.append(PhaseName(phase))] += count;
    };
    if (record.has_sample()) add(record.sample().stack(), record.sample().phase(), 1);
    if (record.has_wait()) add(record.wait().stack(), record.wait().phase(), record.wait().count());
    if (record.has_cuda_error()) add(record.cuda_error().stack(), record.cuda_error().phase(), 1);
    if (record.has_gpu_call())
      add(record.gpu_call().stack(), record.gpu_call().phase(), record.gpu_call().count());
    for (const pb::KernelTotal& total : record.launches().kernels())
      add(total.kernel(), total.phase(), total.count());
  }

  pb::Record::BodyCase kind_;
  JobSteps steps_{[this](const pb::Record& record) { Read(record); }};
  std::map<std::string, uint64_t> labels_;
  pb::Launches table_;
  uint64_t launches_in_span_ = 0;
  uint32_t mark_ = 0;
  uint64_t now_ns_ = 0;
};

TEST_CASE("a trace that is cut off has each record once, in its final form or as a draft") {
  const auto kind = GENERATE(pb::Record::kSample, pb::Record::kWait, pb::Record::kGpuCall);
  RawJob job(kind, GENERATE("DFBO DF", "DFBO P DF", "DFBO DF P", "DFBO DF P P"));
  job.CutOff();
  CHECK(job.Labels() == "B backward 1, D data 2, F forward 2, O optimizer 1");
}

TEST_CASE("what happens in a span gets the phase of the span's time") {
  const auto kind =
      GENERATE(pb::Record::kSample, pb::Record::kWait, pb::Record::kGpuCall, pb::Record::kLaunches);
  const auto [letters, labels] = GENERATE(table<std::string, std::string>({
      // The job has a teacher.
      {"DfFBO DfFBO X", "B backward 2, D data 2, F forward 2, O optimizer 2, f forward 2"},
      // The job has a teacher and validates.
      {"DfFBO Df Df DfFBO X",
       "B backward 2, D data 2, D eval 2, F forward 2, O optimizer 2, f eval 2, f forward 2"},
      // Only every other pass has a call without gradients, as in a GAN.
      {"DFBO DfFBO DFBO DfFBO X", "B backward 4, D data 4, F forward 4, O optimizer 4, f forward 2"},
      // With no loader, one call of a frozen encoder feeds all the passes of an update.
      {"fFBFBFBFBFBO fFBFBFBFBFBO X", "B backward 10, F forward 10, O optimizer 2, f forward 2"},
      {"fFBO fFBFBFBFBFBO fFBFBFBFBFBO X", "B backward 11, F forward 11, O optimizer 3, f forward 3"},
      // With no loader, the job validates after several updates.
      {"FBO FBO FBO FBO FBO fFBO X", "B backward 6, F forward 6, O optimizer 6, f eval 1"},
      // The job validates with gradients on.
      {"DFBO DF DF DF DF DFBO X", "B backward 2, D data 2, D eval 4, F eval 4, F forward 2, O optimizer 2"},
      // A metric follows each update, which is clear from the second time on.
      {"DFBO f DFBO f DFBO X", "B backward 3, D data 3, F forward 3, O optimizer 3, f eval 1, f other 1"},
      // The model and the optimizer are both compiled.
      {"DCBC DCBC X", "B backward 2, C forward 2, C optimizer 2, D data 2"},
      // The job dies in its teacher.
      {"DfFBO Df X", "B backward 1, D data 2, F forward 1, O optimizer 1, f forward 2"},
  }));
  CAPTURE(kind, letters);
  CHECK(RawJob(kind, letters).Labels() == labels);
}

TEST_CASE("what happened before a hang is out by the first silent pulse") {
  const auto kind =
      GENERATE(pb::Record::kSample, pb::Record::kWait, pb::Record::kGpuCall, pb::Record::kLaunches);
  CHECK(RawJob(kind, "Df PP").Labels() == "D data 1, f forward 1");
}

TEST_CASE("a long validation holds nothing back for more than a pulse") {
  RawJob job(pb::Record::kGpuCall, "DfFBO P Df Df P");
  CHECK(job.Labels() == "B backward 1, D data 1, F forward 1, O optimizer 1, f forward 1");
  job.Play("Df P");
  CHECK(job.Labels() ==
        "B backward 1, D data 1, D eval 2, F forward 1, O optimizer 1, f eval 2, f forward 1");
}

TEST_CASE("an error in a teacher is forward, and waits for nothing") {
  CHECK(RawJob(pb::Record::kCudaError, "DfFBO Df P").Labels() ==
        "B backward 1, D data 2, F forward 1, O optimizer 1, f forward 2");
}

TEST_CASE("a worker's sample gets the phase of its rank, and is out when the worker ends") {
  RawJob job(pb::Record::kSample, "f");
  job.SampleWorker();
  job.EndWorker();
  CHECK(job.Labels() == "W forward 1");
}

}  // namespace
}  // namespace stallwatch

#include "collector/diagnose/causes.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <tuple>

namespace stallwatch {
namespace {

using namespace id;  // NOLINT(google-build-using-namespace): the table is all ids
using Ids = std::vector<std::string_view>;

enum class Reach {
  kSameRank,  // in the same steps
  kAnyRank,   // in the same steps
  kTheEnd,    // a failure that was never got over explains what any rank did afterwards
};

struct Rule {
  Ids causes;
  Ids effects;
  Reach reach;
};

const Ids& CausesOfLateness() {
  static const Ids ids = {kSlowBackward,    kDataStarved,   kLoopOverhead, kGcPause,     kRecompile,
                          kDebugMode,       kCpuContention, kCpuFallback,  kLaunchBound, kHostSync,
                          kAllocatorThrash, kSlowDtype,     kGpuThrottled};
  return ids;
}

const std::vector<Rule>& Rules() {
  static const std::vector<Rule> rules = {
      {{kRankMismatch}, {kStuckStep, kProcessDied, kCudaError}, Reach::kTheEnd},
      {{kStuckStep}, {kProcessDied}, Reach::kTheEnd},
      {{kDuplicateGpu}, {kWrongArch, kCudaError, kProcessDied}, Reach::kTheEnd},
      {{kWrongArch}, {kCudaError, kProcessDied}, Reach::kTheEnd},
      {{kCudaError}, {kProcessDied}, Reach::kTheEnd},
      {{kStraggler}, CausesOfLateness(), Reach::kSameRank},
      {{kStraggler}, {kCommBound, kSlowBackward, kHostSync, kSlowStep, kSlowdown}, Reach::kAnyRank},
      {{kRedundantAllreduce}, {kCommBound}, Reach::kAnyRank},
      {{kRedundantAllreduce, kCommBound}, {kSlowBackward, kHostSync}, Reach::kAnyRank},
      {{kCpuFallback, kDebugMode, kRecompile, kCpuContention},
       {kSlowBackward, kLaunchBound, kHostSync, kSlowStep},
       Reach::kSameRank},
      {{kGcPause, kHostSync, kAllocatorThrash}, {kLoopOverhead, kLaunchBound}, Reach::kSameRank},
      {{kSlowBackward}, {kLaunchBound}, Reach::kSameRank},
  };
  return rules;
}

bool Has(const Ids& ids, const std::string& name) { return std::ranges::count(ids, name) > 0; }

bool SharesRank(const Finding& a, const Finding& b) {
  return std::ranges::any_of(a.ranks,
                             [&](uint32_t rank) { return std::ranges::binary_search(b.ranks, rank); });
}

bool SharesSteps(const Finding& a, const Finding& b) {
  return a.first_step <= b.last_step && b.first_step <= a.last_step;
}

// `slow-step` and `slowdown` say only that time went, so any finding that says where it went is better.
bool NamesCauseOf(const Finding& cause, const Finding& effect) {
  // A cause that cost far less than its effect is not the whole story.
  constexpr double kSmallestShareOfEffect = 0.3;
  const auto is_vague = [](const Finding& finding) {
    return finding.id == kSlowStep || finding.id == kSlowdown;
  };
  if (!is_vague(effect) || is_vague(cause) || cause.id == kNonfiniteLoss) return false;
  return cause.lost_s >= kSmallestShareOfEffect * effect.lost_s &&
         (!cause.phase || cause.phase == effect.phase);
}

}  // namespace

bool Explains(const Finding& cause, const Finding& effect) {
  if (cause.attempt != effect.attempt || cause.kind == Finding::Kind::kFleeting) return false;
  if (cause.severity == Severity::kNote && effect.severity != Severity::kNote) return false;
  for (const Rule& rule : Rules()) {
    if (cause.severity == Severity::kNote || !Has(rule.causes, cause.id) || !Has(rule.effects, effect.id))
      continue;
    if (rule.reach == Reach::kTheEnd) {
      if (cause.severity != Severity::kError || cause.subject == kWaitForDeadRank) continue;
      // Ranks can be a step apart.
      if (cause.open && cause.last_step + 1 >= effect.first_step) return true;
    } else if (SharesSteps(cause, effect) && (rule.reach == Reach::kAnyRank || SharesRank(cause, effect))) {
      return true;
    }
  }
  return SharesSteps(cause, effect) && SharesRank(cause, effect) && NamesCauseOf(cause, effect);
}

bool CanMakeRankLate(const Finding& finding) { return Has(CausesOfLateness(), finding.id); }

void Absorb(Finding& cause, const Finding& effect, const std::string& place) {
  if (effect.severity == Severity::kNote || !SharesRank(cause, effect)) return;
  if (effect.id == kSlowStep || effect.id == kSlowdown) return;
  cause.notes.push_back(absl::StrCat(effect.id, ": ", effect.message, place.empty() ? "" : ", at ", place));
  if (cause.id != kStraggler || !effect.location) return;
  cause.location = effect.location;
  cause.help = effect.help;
}

void SortFindings(std::vector<Finding>& findings) {
  std::ranges::sort(findings, [](const Finding& a, const Finding& b) {
    return std::tie(b.severity, b.lost_s, a.number) < std::tie(a.severity, a.lost_s, b.number);
  });
  // An effect is still here if it was alerted before its cause showed.
  for (auto effect = findings.begin(); effect != findings.end(); ++effect) {
    const auto cause = std::find_if(effect + 1, findings.end(), [&](const Finding& each) {
      return Explains(each, *effect) || (effect->subject == kWaitForDeadRank &&
                                         each.severity == Severity::kError && SharesRank(each, *effect));
    });
    if (cause != findings.end()) std::rotate(effect, cause, cause + 1);
  }
}

}  // namespace stallwatch

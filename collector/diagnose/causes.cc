#include "collector/diagnose/causes.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <tuple>

#include "collector/diagnose/catalog.h"

namespace stallwatch {
namespace {

// A finding that cost less than this share of a symptom's lost time is not the whole story.
constexpr double kMinShareOfSymptom = 0.3;

bool SharesRank(const Finding& a, const Finding& b) {
  return std::ranges::any_of(a.ranks,
                             [&](uint32_t rank) { return std::ranges::binary_search(b.ranks, rank); });
}

bool SharesSteps(const Finding& a, const Finding& b) {
  return a.first_step <= b.last_step && b.first_step <= a.last_step;
}

bool FollowsDeath(const Finding& finding) {
  return !finding.subject.empty() && finding.subject == TypeOf(finding).subject_after_death;
}

bool IsWithinReach(const Finding& cause, const Finding& effect, Reach reach) {
  switch (reach) {
    case Reach::kSameRank:
      return SharesSteps(cause, effect) && SharesRank(cause, effect);
    case Reach::kAnyRank:
      return SharesSteps(cause, effect);
    case Reach::kAfterwards:
      // Ranks can be a step apart.
      return cause.severity == Severity::kError && cause.open && !FollowsDeath(cause) &&
             cause.last_step + 1 >= effect.first_step;
  }
  return false;
}

bool IsDeclaredCause(const Finding& cause, const Finding& effect) {
  const FindingType& cause_type = TypeOf(cause);
  const FindingType& effect_type = TypeOf(effect);
  const auto relates_to = [&](std::initializer_list<Relation> relations, const FindingType& other) {
    return std::ranges::any_of(relations, [&](const Relation& relation) {
      const bool has_subject =
          relation.subject_of_cause.empty() || relation.subject_of_cause == cause.subject;
      return relation.other == &other && has_subject && IsWithinReach(cause, effect, relation.reach);
    });
  };
  if (relates_to(cause_type.explains, effect_type) || relates_to(effect_type.explained_by, cause_type))
    return true;
  // A sink that every rank has makes none of them late.
  if (effect_type.is_unclaimed_time && !std::ranges::includes(cause.ranks, effect.ranks)) return false;
  return cause_type.reports_late_rank && effect_type.can_make_rank_late &&
         IsWithinReach(cause, effect, Reach::kSameRank);
}

// A symptom says only that time was lost, so any finding that says where that time went is better.
bool AccountsForSymptom(const Finding& cause, const Finding& effect) {
  if (!TypeOf(effect).is_symptom) return false;
  const FindingType& cause_type = TypeOf(cause);
  if (cause_type.is_symptom || cause_type.leaves_pace_unchanged) return false;
  return IsWithinReach(cause, effect, Reach::kSameRank) &&
         cause.lost_s >= kMinShareOfSymptom * effect.lost_s && (!cause.phase || cause.phase == effect.phase);
}

// A lateness that is too slight for a warning says nothing beyond the warning of what slows those very ranks.
bool CausesSlightLateness(const Finding& cause, const Finding& effect) {
  return effect.severity == Severity::kNote && TypeOf(effect).reports_late_rank &&
         TypeOf(cause).can_make_rank_late && cause.ranks == effect.ranks && SharesSteps(cause, effect);
}

bool MustPrecede(const Finding& cause, const Finding& effect) {
  return Explains(cause, effect) ||
         (FollowsDeath(effect) && cause.severity == Severity::kError && SharesRank(cause, effect));
}

}  // namespace

bool IsSameSink(const Finding& cause, const Finding& effect) {
  const auto claims = TypeOf(cause).claims;
  if (!effect.unclaimed || claims == nullptr || !claims(*effect.unclaimed)) return false;
  const bool in_same_function = cause.location && effect.location &&
                                cause.location->file() == effect.location->file() &&
                                cause.location->function() == effect.location->function();
  return in_same_function && IsWithinReach(cause, effect, Reach::kSameRank);
}

bool Explains(const Finding& cause, const Finding& effect) {
  if (cause.attempt != effect.attempt || cause.is_of_provisional_steps != effect.is_of_provisional_steps ||
      cause.kind == Finding::Kind::kFleeting)
    return false;
  if (cause.severity != Severity::kNote && IsSameSink(cause, effect)) return true;
  if (effect.severity == Severity::kNote && cause.severity != Severity::kNote && IsSameSink(effect, cause))
    return true;
  // A note is not alerted, so it must not hide a finding that would be.
  if (cause.severity == Severity::kNote)
    return effect.severity == Severity::kNote && AccountsForSymptom(cause, effect);
  return IsDeclaredCause(cause, effect) || AccountsForSymptom(cause, effect) ||
         CausesSlightLateness(cause, effect);
}

void Absorb(Finding& cause, const Finding& effect, const std::string& place) {
  if (effect.severity == Severity::kNote || !SharesRank(cause, effect) || TypeOf(effect).is_symptom ||
      IsSameSink(cause, effect))
    return;
  cause.notes.push_back(absl::StrCat(effect.id, ": ", effect.message, place.empty() ? "" : ", at ", place));
  if (!TypeOf(cause).reports_late_rank || !effect.location) return;
  cause.location = effect.location;
  cause.help = effect.help;
}

void SortFindings(std::vector<Finding>& findings) {
  std::ranges::sort(findings, [](const Finding& a, const Finding& b) {
    return std::tie(b.severity, b.lost_s, a.number) < std::tie(a.severity, a.lost_s, b.number);
  });
  // An effect is listed beside its cause if it was alerted before the cause showed.
  for (auto effect = findings.begin(); effect != findings.end(); ++effect) {
    const auto cause = std::find_if(effect + 1, findings.end(),
                                    [&](const Finding& each) { return MustPrecede(each, *effect); });
    if (cause != findings.end()) std::rotate(effect, cause, cause + 1);
  }
}

}  // namespace stallwatch

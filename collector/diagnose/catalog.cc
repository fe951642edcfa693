#include "collector/diagnose/catalog.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

namespace stallwatch {
namespace {

#define STALLWATCH_ADDRESS(name) &catalog::name,
constexpr const FindingType* kFindingTypes[] = {STALLWATCH_FINDING_TYPES(STALLWATCH_ADDRESS)};
#undef STALLWATCH_ADDRESS

constexpr FindingType kUnknownType{};

absl::flat_hash_map<std::string_view, const FindingType*> IndexTypesById() {
  absl::flat_hash_map<std::string_view, const FindingType*> types;
  for (const FindingType* type : kFindingTypes) types.emplace(type->id, type);
  return types;
}

std::vector<const Detector*> SortDetectors() {
  std::vector<const Detector*> detectors;
  for (const FindingType* type : kFindingTypes) {
    for (const Detector& detector : type->detectors) detectors.push_back(&detector);
  }
  std::ranges::stable_sort(detectors, {}, &Detector::order);
  return detectors;
}

}  // namespace

std::span<const FindingType* const> FindingTypes() { return kFindingTypes; }

std::vector<std::string_view> FindingIds() {
  std::vector<std::string_view> ids;
  ids.reserve(std::size(kFindingTypes));
  for (const FindingType* type : kFindingTypes) ids.emplace_back(type->id);
  return ids;
}

const FindingType* FindType(std::string_view id) {
  // The tracker asks this for every pair of findings at each checkup.
  static const auto types = IndexTypesById();
  const auto found = types.find(id);
  return found != types.end() ? found->second : nullptr;
}

const FindingType& TypeOf(const Finding& finding) {
  const FindingType* const type = FindType(finding.id);
  return type != nullptr ? *type : kUnknownType;
}

std::span<const Detector* const> Detectors() {
  static const std::vector<const Detector*> detectors = SortDetectors();
  return detectors;
}

std::vector<const FindingType*> Claimants(const RankView& view) {
  const auto warns = [&](const Detector& detector) {
    const std::optional<Finding> report = detector.of_rank != nullptr ? detector.of_rank(view) : std::nullopt;
    return report && report->severity != Severity::kNote;
  };
  std::vector<const FindingType*> claimants;
  for (const FindingType* type : kFindingTypes) {
    if (type->claims != nullptr && std::ranges::any_of(type->detectors, warns)) claimants.push_back(type);
  }
  return claimants;
}

bool IsWanted(Evidence evidence, const RankView& view) {
  for (const FindingType* type : kFindingTypes) {
    for (const EvidenceRequest& request : type->evidence) {
      if (request.evidence == evidence && request.is_wanted(view)) return true;
    }
  }
  return false;
}

}  // namespace stallwatch

#include "collector/base/record_secrets.h"

#include "proto/record_properties.h"

namespace stallwatch {
namespace {

void VisitTexts(pb::Record& record, const TextVisitor& visit) {
  if (const auto visit_texts = PropertiesOf(record).visit_texts) visit_texts(record, visit);
}

}  // namespace

void MaskSecrets(pb::Record& record) {
  VisitTexts(record, [](std::string* text, TextKind kind) {
    if (!text->empty()) *text = MaskSecrets(*text, kind);
  });
}

const pb::Record& WithoutSecrets(const pb::Record& record, pb::Record& copy) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): the overload for temporaries is deleted
  if (PropertiesOf(record).visit_texts == nullptr) return record;
  copy = record;
  MaskSecrets(copy);
  return copy;
}

void TraceMasker::Mask(pb::Record& record) {
  VisitTexts(record, [&](std::string* text, TextKind kind) {
    if (text->empty()) return;
    std::vector<std::string_view> secrets = FindSecrets(*text, kind);
    if (record.has_finding() && kind == TextKind::kMessage) {
      seen_.Find(*text, kind, [&](std::string_view secret) { secrets.push_back(secret); });
    } else {
      for (const std::string_view secret : secrets) seen_.Add(secret);
    }
    if (!secrets.empty()) *text = MaskParts(*text, std::move(secrets));
  });
}

}  // namespace stallwatch

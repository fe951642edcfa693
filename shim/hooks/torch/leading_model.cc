#include "shim/hooks/torch/leading_model.h"

#include <utility>

#include "proto/clock.h"
#include "proto/wire.h"
#include "shim/hooks/torch/models.h"

namespace stallwatch::shim {
namespace {

constexpr uint64_t kFirstPatience = 8;

struct Lead {
  uint64_t model = 0;
  bool has_weights = true;
  bool was_just_built = false;  // The leader got the lead because it was newly built.
  // The leader has taken the lead back from a model that was just built, so such models are parts of its
  // batches.
  bool outlasts_built_models = false;
  uint64_t former = 0;
  // This is the first other model to be called since the leader ran alone.
  uint64_t successor = 0;
  uint64_t calls = 0;        // of the leader, since it took the lead
  uint64_t lone_calls = 0;   // of the leader in a row, with no other model between them
  uint64_t other_calls = 0;  // of other models, since the leader's last
};

constinit Lead lead;
constinit bool has_built = false;
// The leader gives way after this many calls of others, or to a successor if it has run alone this often.
constinit uint64_t patience = kFirstPatience;
constinit uint64_t min_lone_calls = 2;
// These are the calls of modules without weights since the last call of a leader or a model, and when they
// began.
constinit uint64_t weightless_calls = 0;
constinit uint64_t weightless_since_ns = 0;
constinit uint64_t patience_ns = kSecond / 2;

uint32_t GiveLeadTo(uint64_t model) {
  lead = {.model = model, .former = lead.model};
  return wire::kSameModule | wire::kNewModel;
}

uint32_t NoteCallOfOtherModel(uint64_t model) {
  if (model == lead.former && lead.calls < patience) {
    min_lone_calls *= 4;
    const bool outlasts_built_models = lead.was_just_built;
    lead.model = 0;  // The model that gives way has no claim to come back.
    const uint32_t flags = GiveLeadTo(model);
    lead.outlasts_built_models = outlasts_built_models;
    return flags;
  }
  if (model == lead.successor) return GiveLeadTo(model);
  if (lead.other_calls == 0 && lead.lone_calls >= min_lone_calls) lead.successor = model;
  ++lead.other_calls;
  if (lead.other_calls < patience) return 0;
  patience *= 2;
  return GiveLeadTo(model);
}

}  // namespace

bool HasLeadingModel() { return lead.model != 0; }

bool IsLeadingModel(uint64_t module) { return module == lead.model; }

uint32_t NoteModelCall(uint64_t model) {
  const bool is_built = std::exchange(has_built, false);
  weightless_calls = 0;
  if (lead.model == 0) {
    lead.model = model;
    return wire::kFirstModel;
  }
  // A new model may have the address of the one that it replaces.
  if ((is_built && !lead.outlasts_built_models) || !lead.has_weights) {
    const uint32_t flags = GiveLeadTo(model);
    lead.was_just_built = is_built;
    return flags;
  }
  if (model != lead.model) return NoteCallOfOtherModel(model);
  ++lead.calls;
  lead.lone_calls = lead.other_calls == 0 ? lead.lone_calls + 1 : 0;
  lead.other_calls = 0;
  lead.successor = 0;
  return wire::kSameModule;
}

uint32_t NoteCallWithoutWeights(uint64_t module) {
  if (module == lead.model) {
    weightless_calls = 0;
    return wire::kSameModule;
  }
  const uint64_t now_ns = NowNs();
  if (weightless_calls == 0) weightless_since_ns = now_ns;
  ++weightless_calls;
  if (weightless_calls < kFirstPatience || now_ns - weightless_since_ns < patience_ns) return 0;
  // These may be the transforms of one long batch, which the next batch must then have time for.
  patience_ns *= 4;
  weightless_calls = 0;
  const uint32_t flags = GiveLeadTo(module);
  lead.has_weights = false;
  return flags;
}

// A lazy module makes its parameters as it is first called, and some models make one in every call.
void NoteNewParameter() { has_built = has_built || CountOpenCalls() == 0; }

bool HasBuiltModel() { return has_built; }

}  // namespace stallwatch::shim

#include "collector/ledger/work_parts.h"

#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>

#include <algorithm>
#include <tuple>

#include "collector/base/text.h"

namespace stallwatch {
namespace {

// The shim lists no deeper tree, and a damaged trace must not overflow the stack.
constexpr uint32_t kMaxDepthOfModule = 64;
// A module is replaced by its parts if it has this much of the model's cost, and they have most of its own.
constexpr double kMinShareToDivide = 0.5;
constexpr double kMinShareOfParts = 0.6;

void AddTo(WorkPart& part, const StepCall& call) {
  (call.IsBackward() ? part.backward_ns : part.forward_ns) += call.own_ns;
  part.flops += call.flops;
}

bool IsNumbered(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('.') + 1);
  return !last.empty() && (last.back() == '*' || absl::ascii_isdigit(last.front()));
}

// These wrappers hold the user's module under a name that the user has not chosen.
bool IsWrapped(const pb::Work::Module& module, const std::string& outer_type) {
  const std::string& name = module.name();
  return name == "_orig_mod" || name.ends_with("_wrapped_module") ||
         ((name == "module" || name.empty()) && ContainsAny(outer_type, {"DataParallel", "DeepSpeedEngine"}));
}

// Merges the modules of several profiles into one tree, whose node 0 is the parent of all models.
class ModuleMerger {
 public:
  explicit ModuleMerger(const Stacks& stacks) : stacks_(stacks) {}

  void AddProfile(std::span<const StepCall> calls) {
    const pb::Work& record = calls.front().profile->record;
    std::vector<uint64_t> parameters(record.modules_size() + 1);
    for (int number = record.modules_size(); number > 0; --number) {
      parameters[number] += record.modules(number - 1).parameters();
      parameters[record.modules(number - 1).parent()] += parameters[number];
    }
    for (Node& node : nodes_) node.parameters_in_profile = 0;
    std::vector<size_t> node_of = {0};
    for (const pb::Work::Module& module : record.modules()) {
      const size_t parent = node_of[module.parent()];
      const bool is_merged = parent != 0 && (IsWrapped(module, record.modules(module.parent() - 1).type()) ||
                                             nodes_[parent].part.depth == kMaxDepthOfModule);
      node_of.push_back(is_merged ? parent : NodeOf(module, parent, parameters[node_of.size()]));
      Node& node = nodes_[node_of.back()];
      node.part.type = module.type();
      node.part.instances = module.instances();
      node.parameters_in_profile += module.parameters();
      node.own_parameters = std::max(node.own_parameters, node.parameters_in_profile);
      if (node.part.line == nullptr) node.part.line = stacks_.LineToBlame(module.stack(), Blame::kInnermost);
    }
    for (const StepCall& call : calls) AddTo(nodes_[node_of[call.call->module()]].part, call);
  }

  std::vector<ModulePart> List() {
    for (size_t index = nodes_.size() - 1; index > 0; --index) {
      ModulePart& part = nodes_[index].part;
      part.parameters += nodes_[index].own_parameters;
      ModulePart& outer = nodes_[nodes_[index].parent].part;
      outer.forward_ns += part.forward_ns;
      outer.backward_ns += part.backward_ns;
      outer.flops += part.flops;
      outer.parameters += part.parameters;
    }
    // A profiler's trace has no parameters.
    const auto is_model = [&](size_t index) {
      return nodes_[index].part.parameters > 0 || !nodes_[index].children.empty();
    };
    has_one_model_ = std::ranges::count_if(nodes_[0].children, is_model) == 1;
    std::vector<ModulePart> list;
    ListChildren(0, list);
    return list;
  }

 private:
  struct Node {
    ModulePart part;
    size_t parent = 0;
    uint64_t own_parameters = 0;
    uint64_t parameters_in_profile = 0;
    std::vector<size_t> children;
  };

  // Models of one class are told apart by their `parameters`, which include those of their parts.
  size_t NodeOf(const pb::Work::Module& module, size_t parent, uint64_t parameters) {
    const auto [known, is_new] = indexes_.try_emplace(
        {parent, module.name(), module.type(), parent == 0 ? parameters : 0}, nodes_.size());
    if (!is_new) return known->second;
    Node node{.parent = parent};
    node.part.name = module.name();
    node.part.depth = parent == 0 ? 0 : nodes_[parent].part.depth + 1;
    nodes_[parent].children.push_back(nodes_.size());
    nodes_.push_back(std::move(node));
    return known->second;
  }

  // The names in a job's only model go without that of its class.
  void ListChildren(size_t parent, std::vector<ModulePart>& list) {
    std::vector<size_t> children = nodes_[parent].children;
    std::ranges::stable_sort(children, std::greater(),
                             [&](size_t index) { return nodes_[index].part.Rank(); });
    absl::flat_hash_map<std::string, int> unnamed_of_type;
    for (const size_t index : children) {
      ModulePart& part = nodes_[index].part;
      if (part.ns() == 0 && part.flops == 0) continue;
      if (part.name.empty()) {
        const int number = ++unnamed_of_type[part.type];
        part.name = number == 1 ? part.type : part.type + "#" + std::to_string(number);
      }
      const bool is_bare = parent == 0 || (part.depth == 1 && has_one_model_ && !IsNumbered(part.name));
      if (!is_bare) part.name = nodes_[parent].part.name + "." + part.name;
      list.push_back(part);
      ListChildren(index, list);
    }
  }

  const Stacks& stacks_;
  std::vector<Node> nodes_ = std::vector<Node>(1);
  absl::btree_map<std::tuple<size_t, std::string, std::string, uint64_t>, size_t> indexes_;
  bool has_one_model_ = false;
};

template <typename Part>
void SortByCost(std::vector<Part>& parts) {
  std::erase_if(parts, [](const Part& part) { return part.ns() == 0 && part.flops == 0; });
  std::ranges::stable_sort(parts, std::greater(), &WorkPart::Rank);
}

}  // namespace

std::string ModulePart::Label() const { return IsNumbered(name) ? name + " (" + type + ")" : name; }

std::vector<ModulePart> WorkByModule(const Stacks& stacks, const StepWork& work) {
  ModuleMerger merger(stacks);
  for (const std::span<const StepCall> calls : work.CallsByProfile()) merger.AddProfile(calls);
  return merger.List();
}

std::vector<const ModulePart*> MainModules(const std::vector<ModulePart>& modules) {
  const auto cost = [&](const ModulePart& part) { return modules.front().ns() > 0 ? part.ns() : part.flops; };
  double whole = 0;
  for (const ModulePart& module : modules) whole += module.depth == 0 ? cost(module) : 0;
  std::vector<const ModulePart*> main;
  for (auto module = modules.begin(); module != modules.end();) {
    auto end = module + 1;
    double in_parts = 0;
    for (; end != modules.end() && end->depth > module->depth; ++end)
      in_parts += end->depth == module->depth + 1 ? cost(*end) : 0;
    // A list of modules is never called, and so has no line to show.
    const bool is_large = cost(*module) >= kMinShareToDivide * whole || module->line == nullptr;
    if (is_large && in_parts > kMinShareOfParts * cost(*module)) {
      ++module;
    } else {
      main.push_back(&*module);
      module = end;
    }
  }
  std::ranges::stable_sort(main, std::greater(), &WorkPart::Rank);
  return main;
}

std::vector<LinePart> WorkByLine(const Stacks& stacks, const StepWork& work) {
  std::vector<LinePart> lines;
  absl::flat_hash_map<const pb::Frame*, size_t> indexes;
  for (const StepCall& call : work.calls) {
    const pb::Frame* const line = stacks.LineToBlame(call.call->stack(), Blame::kInnermost);
    if (line == nullptr || call.IsUpdate()) continue;
    const auto [known, is_new] = indexes.try_emplace(line, lines.size());
    if (is_new) lines.push_back({{}, line});
    AddTo(lines[known->second], call);
  }
  SortByCost(lines);
  return lines;
}

std::vector<OperatorPart> WorkByOperator(const Stacks& stacks, const StepWork& work) {
  std::vector<OperatorPart> operators;
  absl::flat_hash_map<std::pair<std::string, std::string>, size_t> indexes;
  for (const StepCall& call : work.calls) {
    if (!call.facts->work) continue;
    const std::string arguments = DescribeArguments(*call.call);
    const auto [known, is_new] = indexes.try_emplace({call.call->name(), arguments}, operators.size());
    if (is_new) operators.push_back({{}, call.call->name(), arguments});
    OperatorPart& part = operators[known->second];
    (call.IsBackward() ? part.backward_ns : part.forward_ns) += call.total_ns;
    part.flops += call.flops;
    part.bytes += call.bytes;
    part.count += call.count;
    if (part.line == nullptr) part.line = stacks.LineToBlame(call.call->stack(), Blame::kInnermost);
  }
  SortByCost(operators);
  return operators;
}

}  // namespace stallwatch

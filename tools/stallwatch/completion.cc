#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include "collector/base/finding_ids.h"
#include "tools/stallwatch/reference.h"

namespace stallwatch {
namespace {

// The words that a value can be, by its name. Any other value completes as a file.
std::string Choices(const Option& option) {
  const std::string& value = IsPositional(option) ? option.name : option.value_name;
  if (value == "SHELL") return "bash zsh";
  if (option.name == "--gpu") return "auto always off";
  std::string words;
  if (value == "ID" || value == "ID,...") {
    for (const auto& finding : id::kAll) words.append(words.empty() ? "" : " ").append(finding);
  }
  return words;
}

// An empty reply makes bash complete a file.
constexpr const char* kBashBegin = R"(# Made by `stallwatch completion bash`.
_stallwatch() {
  local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} options=--help words= index
  for ((index = 2; index < COMP_CWORD; index++)); do
    [[ ${COMP_WORDS[index]} == -- ]] || continue
    ((index + 1 < COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$word")
    return 0
  done
  case $((COMP_CWORD > 1)):${COMP_WORDS[1]} in
)";
constexpr const char* kBashEnd = R"(  esac
  [[ $word != -* ]] || words=$options
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
complete -o default -F _stallwatch stallwatch
)";

// For the inside of single quotes, where _arguments and _describe give brackets and colons a meaning.
std::string ZshText(const std::string& text) {
  return absl::StrReplaceAll(text, {{"'", "'\\''"}, {"[", "\\["}, {"]", "\\]"}, {":", "\\:"}, {"`", ""}});
}

std::string ZshSpecification(const Option& option) {
  const std::string choices = Choices(option);
  const std::string action = choices.empty() ? "_files" : "(" + choices + ")";
  switch (option.kind) {
    case Option::kFlag:
      return absl::StrFormat("%s[%s]", option.name, ZshText(option.help));
    case Option::kValue:
      return absl::StrFormat("%s=[%s]:%s:%s", option.name, ZshText(option.help), ZshText(option.value_name),
                             action);
    case Option::kRemainingArguments:
      return "(-)*::" + option.name + ":_normal";
    default:
      return ":" + option.name + ":" + action;
  }
}

int Completion(const Arguments& arguments) {
  const std::string shell = arguments.Get("SHELL");
  if (shell == "bash") return Print(BashCompletion(Commands()));
  if (shell == "zsh") return Print(ZshCompletion(Commands()));
  return Fail("there is no completion for `" + shell + "`; name bash or zsh");
}

}  // namespace

std::string BashCompletion(const std::vector<Command>& commands) {
  std::string names;
  std::string cases;
  for (const Command& command : commands) {
    names += " " + command.name;
    std::string options;
    std::string words;
    std::string values;
    for (const Option& option : command.options) {
      if (IsPositional(option)) {
        words += Choices(option);
        continue;
      }
      options += " " + option.name;
      if (option.kind != Option::kValue) continue;
      absl::StrAppendFormat(&values, "      [[ $before != %s ]] || words='%s'\n", option.name,
                            Choices(option));
    }
    absl::StrAppendFormat(&cases, "    1:%s)\n      options+='%s' words='%s'\n%s      ;;\n", command.name,
                          options, words, values);
  }
  return absl::StrFormat("%s    0:*) options+=' --version' words='%s' ;;\n%s%s", kBashBegin, names, cases,
                         kBashEnd);
}

std::string ZshCompletion(const std::vector<Command>& commands) {
  std::string script =
      "#compdef stallwatch\n# Made by `stallwatch completion zsh`.\n_stallwatch() {\n  local subcommands=(\n";
  for (const Command& command : commands) {
    absl::StrAppendFormat(&script, "    '%s:%s'\n", command.name, ZshText(command.help));
  }
  script +=
      "  )\n  if ((CURRENT == 2)); then\n    _describe command subcommands\n    return\n  fi\n"
      "  local dashes=$words[(ie)--]\n  if ((dashes < CURRENT)); then\n    shift $dashes words\n"
      "    ((CURRENT -= dashes))\n    _normal\n    return\n  fi\n"
      "  shift words\n  ((CURRENT--))\n  case $words[1] in\n";
  for (const Command& command : commands) {
    script += "    " + command.name + ") _arguments -S '--help[Print help]'";
    for (const Option& option : command.options) script += " \\\n      '" + ZshSpecification(option) + "'";
    script += " ;;\n";
  }
  // The file works both from fpath and when it is sourced.
  return script +
         "  esac\n}\nif [[ $funcstack[1] == _stallwatch ]]; then _stallwatch \"$@\"; else compdef "
         "_stallwatch "
         "stallwatch; fi\n";
}

Command CompletionCommand() {
  return {"completion",
          "Print a shell's completions, for `source <(stallwatch completion bash)`",
          {{Option::kRequiredArgument, "SHELL", "", "bash or zsh"}},
          Completion};
}

}  // namespace stallwatch

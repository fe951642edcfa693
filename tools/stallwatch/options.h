// The options that several commands have in common.
#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <string>

#include "collector/render/run_data.h"

namespace stallwatch {

// Adds the argument PATH, which names a run, and sets `path` to its default.
void AddRunPath(CLI::App& command, std::string& path);

// Adds --steps and --rank.
void AddSelectionOptions(CLI::App& command, Selection& selection);

// Adds an option whose value may be absent. Given a plain std::optional, CLI11 would take an empty value,
// such as an unset shell variable, for an absent one, and the mistake would go unreported.
CLI::Option* AddOptionalText(CLI::App& command, const std::string& name, std::optional<std::string>& text,
                             const std::string& help);

}  // namespace stallwatch

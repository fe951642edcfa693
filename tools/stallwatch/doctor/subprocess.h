// Runs a program that may crash or hang, as anything that touches a broken GPU can.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace stallwatch::doctor {

struct Outcome {
  // The lines of its standard output that are JSON objects.
  std::vector<nlohmann::json> Objects() const;

  std::string output;
  std::string errors;
  std::string failure;  // "did not finish in 10 s"; empty if it exited with 0
};

// The program gets this process's environment without LD_PRELOAD and STALLWATCH_*, and then `variables`.
Outcome RunProgram(const std::vector<std::string>& command, double seconds,
                   const std::map<std::string, std::string>& variables = {});

// A field of a line that may be anything.
std::string TextOf(const nlohmann::json& object, const char* key);
double NumberOf(const nlohmann::json& object, const char* key);

}  // namespace stallwatch::doctor

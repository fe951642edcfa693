// Runs a program that may crash or hang, as anything that touches a broken GPU can.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace stallwatch::doctor {

struct Outcome {
  // Returns the lines of the program's standard output that are JSON objects.
  std::vector<nlohmann::json> Objects() const;

  std::string output;
  std::string errors;
  // This is a text such as "did not finish in 10 s", or empty if the program exited with 0.
  std::string failure;
};

// Runs `command`, and kills it after `seconds`. The program gets this process's environment without
// LD_PRELOAD and STALLWATCH_*, and then `variables`.
Outcome RunProgram(const std::vector<std::string>& command, double seconds,
                   const std::map<std::string, std::string>& variables = {});

// These return a field of `object`, or "" and 0 if it is missing or has another type.
std::string TextOf(const nlohmann::json& object, const char* key);
double NumberOf(const nlohmann::json& object, const char* key);

}  // namespace stallwatch::doctor

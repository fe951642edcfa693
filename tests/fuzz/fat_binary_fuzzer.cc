// Fuzzes the reader of fat binaries. Each input is read twice: as a whole library, and as the GPU code inside
// a library that is otherwise valid, which gets it past the checks of the ELF file.
#include "collector/knowledge/fat_binary.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/unit/knowledge/synthetic_library.h"

namespace stallwatch {
namespace {

void Read(std::string_view library) {
  const absl::StatusOr<FatBinary> binary = synthetic::ReadAsFile(library);
  if (!binary.ok()) return Require(!binary.status().message().empty(), "an error says what is wrong");
  Require(!DescribeCode(*binary).empty(), "any code has a description");
  for (const int capability : {75, 90, 120}) {
    Require(CoverageOn(*binary, capability).total() == binary->containers.size(), "each container is judged");
  }
}

}  // namespace

void Fuzz(std::string_view input) {
  Read(input);
  Read(synthetic::Library(std::string(input)));
}

std::vector<std::string> Seeds() {
  using namespace synthetic;
  const std::string code = Container(Cubin(80) + Cubin(90, kExact) + Ptx(90)) + std::string(8, '\0') +
                           Container(Ptx(100, kFamily));
  return {code, Library(code)};
}

}  // namespace stallwatch

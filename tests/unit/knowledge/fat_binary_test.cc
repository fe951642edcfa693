#include "collector/knowledge/fat_binary.h"

#include "tests/unit/catch.h"
#include "tests/unit/knowledge/synthetic_library.h"

namespace stallwatch {
namespace {

using namespace synthetic;

FatBinary Parse(const std::string& section) {
  const absl::StatusOr<FatBinary> binary = ReadAsFile(Library(section));
  INFO(binary.status());
  REQUIRE(binary.ok());
  return *binary;
}

std::vector<int> GpusFor(const std::string& entries) {
  const FatBinary binary = Parse(Container(entries));
  std::vector<int> gpus = {75, 80, 86, 87, 89, 90, 100, 103, 120};
  std::erase_if(gpus, [&](int gpu) { return CoverageOn(binary, gpu).missing > 0; });
  return gpus;
}

TEST_CASE("machine code runs on later GPUs of its major version, and PTX on all later ones") {
  CHECK(GpusFor(Cubin(80)) == std::vector{80, 86, 87, 89});
  CHECK(GpusFor(Cubin(86)) == std::vector{86, 87, 89});
  CHECK(GpusFor(Cubin(87)) == std::vector{87});
  CHECK(GpusFor(Ptx(89)) == std::vector{89, 90, 100, 103, 120});
  CHECK(GpusFor(Cubin(75) + Ptx(120)) == std::vector{75, 120});
}

TEST_CASE("a suffix narrows the GPUs, for PTX too") {
  CHECK(GpusFor(Cubin(100, kExact)) == std::vector{100});
  CHECK(GpusFor(Ptx(90, kExact)) == std::vector{90});
  CHECK(GpusFor(Cubin(100, kFamily)) == std::vector{100, 103});
  CHECK(GpusFor(Ptx(100, kFamily)) == std::vector{100, 103});
}

TEST_CASE("each container is judged alone") {
  const FatBinary binary = Parse(Container(Cubin(80) + Cubin(90)) + Container(Cubin(80) + Ptx(80)) +
                                 Container(Cubin(80)) + Container(Cubin(80)));
  const Coverage coverage = CoverageOn(binary, 90);
  CHECK(std::tuple(coverage.native, coverage.from_ptx, coverage.missing) == std::tuple(1U, 1U, 2U));
  CHECK(CoverageOn(binary, 80).native == 4);
}

TEST_CASE("code is described in order, and once") {
  CHECK(DescribeCode(Parse(Container(Cubin(80) + Cubin(70)) + Container(Cubin(80)))) ==
        "sm_70, sm_80, no PTX");
  CHECK(DescribeCode(Parse(Container(Cubin(100, kFamily) + Cubin(90, kExact) + Ptx(90)))) ==
        "sm_90a, sm_100f, PTX for compute_90");
  CHECK(DescribeCode(Parse(Container(Ptx(75)))) == "no machine code, PTX for compute_75");
  CHECK(TorchArchList({120, 86}) == "8.6;12.0+PTX");
}

TEST_CASE("padding, empty containers and unknown kinds of entry are passed over") {
  const std::string padding(24, '\0');
  const FatBinary binary = Parse(Container("") + padding + Container(Entry(8, 90)) +
                                 Container(Entry(16, 100) + Cubin(80)) + padding);
  CHECK(binary.containers.size() == 1);
  CHECK(DescribeCode(binary) == "sm_80, no PTX");
}

TEST_CASE("a file without the section has no GPU code") {
  CHECK(DescribeCode(ReadAsFile(Library(Container(Cubin(80)), ".nv_fatbin2")).value()) == "no GPU code");
  CHECK(DescribeCode(ReadFatBinary("/proc/self/exe").value()) == "no GPU code");
}

TEST_CASE("what is not a library is refused with the reason") {
  CHECK(ReadAsFile("INPUT(libc.so.6)").status().message() == "not an ELF file");
  CHECK(ReadFatBinary("/").status().message() == "not a regular file");
  CHECK(ReadFatBinary("/no/such.so").status().message() == "cannot open it: No such file or directory");
}

TEST_CASE("sizes that wrap around or make no progress are damage") {
  constexpr size_t kContainer = sizeof(Elf64_Ehdr);
  constexpr size_t kEntry = kContainer + 16;
  std::string bytes = Library(Container(Cubin(80)));
  SECTION("container") { Put<uint64_t>(bytes, kContainer + 8, -16); }
  SECTION("entry") { Put<uint64_t>(bytes, kEntry + 8, -64); }
  SECTION("empty entry") {
    Put<uint32_t>(bytes, kEntry + 4, 0);
    Put<uint64_t>(bytes, kEntry + 8, 0);
  }
  CHECK(ReadAsFile(bytes).status().message() == "the fat binary is damaged or cut off");
}

TEST_CASE("no cut is accepted, and no changed byte invents a container") {
  const std::string whole = Library(Container(Cubin(80) + Ptx(80)) + Container(Cubin(90, kExact)));
  for (size_t position = 0; position < whole.size(); ++position) {
    REQUIRE_FALSE(ReadAsFile(whole.substr(0, position)).ok());
    for (const char value : {'\0', '\x01', '\x7f', '\xff'}) {
      std::string changed = whole;
      changed[position] = value;
      REQUIRE(ReadAsFile(changed).value_or(FatBinary()).containers.size() <= 2);
    }
  }
}

#ifdef NVCC_LIBRARY_MIXED
TEST_CASE("libraries that nvcc built hold what it was asked for") {
  const FatBinary single = ReadFatBinary(NVCC_LIBRARY_SM75).value();
  CHECK(DescribeCode(single) == "sm_75, no PTX");
  CHECK(CoverageOn(single, 75).missing == 0);
  CHECK(CoverageOn(single, 80).missing == single.containers.size());

  const FatBinary mixed = ReadFatBinary(NVCC_LIBRARY_MIXED).value();
  CHECK(DescribeCode(mixed) == "sm_80, sm_90a, PTX for compute_75");
  CHECK(CoverageOn(mixed, 90).native == 1);
  CHECK(CoverageOn(mixed, 120).from_ptx == 1);
  CHECK(CoverageOn(mixed, 70).missing > 0);
}
#endif

}  // namespace
}  // namespace stallwatch

#include "shim/core/checked_memory.h"

#include <sys/mman.h>

#include <array>

#include "tests/unit/catch.h"

namespace stallwatch::shim {
namespace {

constexpr uint64_t kPage = 4096;

TEST_CASE("memory that would fault is refused, and its neighbour is read") {
  // An empty file's page raises SIGBUS, where the others raise SIGSEGV.
  const std::string second_page = GENERATE("forbidden", "unmapped", "beyond a file's end");
  CAPTURE(second_page);
  char* const pages = static_cast<char*>(
      mmap(nullptr, 2 * kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  pages[kPage - 1] = 'x';
  const int empty_file = memfd_create("empty", 0);
  if (second_page == "forbidden") {
    mprotect(pages + kPage, kPage, PROT_NONE);
  } else if (second_page == "unmapped") {
    munmap(pages + kPage, kPage);
  } else {
    REQUIRE(mmap(pages + kPage, kPage, PROT_READ, MAP_SHARED | MAP_FIXED, empty_file, 0) != MAP_FAILED);
  }

  const auto last = reinterpret_cast<uint64_t>(pages) + kPage - 1;
  CheckedMemory memory;
  std::array<char, 2> out{};
  const std::array results = {memory.Read(last, out.data(), 1), memory.Read(last, out.data(), 2),
                              memory.Read(last + 1, out.data(), 1)};
  munmap(pages, 2 * kPage);
  close(empty_file);
  CHECK(results == std::array{true, false, false});
  CHECK(out[0] == 'x');
}

TEST_CASE("addresses that no process has are refused") {
  CheckedMemory memory;
  uint64_t out = 0;
  CHECK_FALSE(
      memory.Read(GENERATE(uint64_t{0}, uint64_t{8}, uint64_t{1} << 63, UINT64_MAX - 3), &out, sizeof(out)));
}

}  // namespace
}  // namespace stallwatch::shim

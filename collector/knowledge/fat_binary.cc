#include "collector/knowledge/fat_binary.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>

#include "collector/base/file.h"

namespace stallwatch {
namespace {

// NVIDIA does not document these two headers, so nothing in them is trusted.
struct ContainerHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t body_size;
};

struct EntryHeader {
  uint16_t kind;
  uint16_t version;
  uint32_t header_size;
  uint64_t payload_size;
  uint32_t unused[3];
  uint32_t capability;
  uint32_t name[2];
  uint64_t flags;
};

static_assert(sizeof(ContainerHeader) == 16);
static_assert(offsetof(EntryHeader, capability) == 28 && offsetof(EntryHeader, flags) == 40);

constexpr uint32_t kContainerMagic = 0xBA55ED50;
constexpr uint64_t kContainerAlignment = 8;
constexpr uint16_t kPtxKind = 1;
constexpr uint16_t kCubinKind = 2;
constexpr uint64_t kExactFlag = 0x100000;
constexpr uint64_t kFamilyFlag = 0x200000;
constexpr uint32_t kLargestCapability = 999;
// Linkers pad to a page at most. Without a limit, a sparse file could keep us reading zeros for hours.
constexpr uint64_t kLongestPadding = 64 << 10;

// A Range is a part of a file, which is consumed from the front. All bounds checks are here. It reads with
// pread, since a mapped library that is rebuilt meanwhile would raise SIGBUS.
class Range {
 public:
  Range(int file, uint64_t size) : file_(file), size_(size) {}

  bool empty() const { return size_ == 0; }
  uint64_t size() const { return size_; }

  template <typename T>
  std::optional<T> Peek(uint64_t offset = 0) const {
    T value;
    if (!Holds(offset, sizeof(T))) return std::nullopt;
    if (pread(file_, &value, sizeof(T), start_ + offset) != static_cast<ssize_t>(sizeof(T)))
      return std::nullopt;
    return value;
  }

  std::optional<Range> Part(uint64_t offset, uint64_t size) const {
    if (!Holds(offset, size)) return std::nullopt;
    Range part(file_, size);
    part.start_ = start_ + offset;
    return part;
  }

  // Returns the part, and removes it and all that comes before it from this range.
  std::optional<Range> Take(uint64_t offset, uint64_t size) {
    const std::optional<Range> part = Part(offset, size);
    if (part) *this = *Part(offset + size, size_ - offset - size);
    return part;
  }

 private:
  bool Holds(uint64_t offset, uint64_t size) const { return offset <= size_ && size <= size_ - offset; }

  int file_;
  uint64_t start_ = 0;
  uint64_t size_;
};

absl::Status Damaged(const char* part) {
  return absl::DataLossError(absl::StrCat(part, " is damaged or cut off"));
}

// Returns the file's `.nv_fatbin` section, or an empty range if it has none.
absl::StatusOr<Range> FindSection(const Range& file) {
  const auto header = file.Peek<Elf64_Ehdr>();
  if (!header || std::memcmp(header->e_ident, ELFMAG, SELFMAG) != 0) {
    return absl::InvalidArgumentError("not an ELF file");
  }
  if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_ident[EI_DATA] != ELFDATA2LSB) {
    return absl::InvalidArgumentError("not a 64-bit little-endian ELF file");
  }
  // A count of 0 means that the table is stripped or too long for the header. Both could hide GPU code.
  if (header->e_shnum == 0) return absl::UnimplementedError("the section table is stripped or too long");

  const auto table = file.Part(header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr));
  if (!table || header->e_shentsize != sizeof(Elf64_Shdr)) return Damaged("the section table");
  const auto section_at = [&](size_t index) { return table->Peek<Elf64_Shdr>(index * sizeof(Elf64_Shdr)); };
  const auto names_section = section_at(header->e_shstrndx);
  const auto names =
      names_section ? file.Part(names_section->sh_offset, names_section->sh_size) : std::nullopt;
  if (!names) return Damaged("the section table");

  constexpr auto kName = std::to_array(".nv_fatbin");
  for (size_t index = 0; index < header->e_shnum; ++index) {
    const auto section = section_at(index);
    if (!section) return Damaged("the section table");
    // A file of debug symbols names the section, but does not hold its bytes.
    if (section->sh_type == SHT_NOBITS) continue;
    if (names->Peek<std::array<char, kName.size()>>(section->sh_name) != kName) continue;
    const auto bytes = file.Part(section->sh_offset, section->sh_size);
    if (!bytes) return Damaged("the fat binary");
    return *bytes;
  }
  return *file.Part(0, 0);
}

std::optional<FatBinary::Container> ReadContainer(Range body) {
  FatBinary::Container container;
  while (!body.empty()) {
    const auto entry = body.Peek<EntryHeader>();
    if (!entry || entry->header_size < sizeof(EntryHeader)) return std::nullopt;
    if (!body.Take(entry->header_size, entry->payload_size)) return std::nullopt;
    // Other kinds of entry, such as input for a linker, cannot be run.
    if (entry->kind != kPtxKind && entry->kind != kCubinKind) continue;
    if (entry->capability > kLargestCapability) return std::nullopt;
    Architecture architecture{.capability = static_cast<int>(entry->capability)};
    if (entry->flags & kFamilyFlag) architecture.suffix = Architecture::Suffix::kFamily;
    if (entry->flags & kExactFlag) architecture.suffix = Architecture::Suffix::kExact;
    (entry->kind == kPtxKind ? container.ptx : container.cubins).insert(architecture);
  }
  return container;
}

absl::StatusOr<FatBinary> ReadContainers(const Range& file) {
  absl::StatusOr<Range> section = FindSection(file);
  if (!section.ok()) return section.status();
  FatBinary binary;
  uint64_t padding = 0;
  while (section->size() >= kContainerAlignment) {
    if (section->Peek<uint64_t>() == 0 && padding < kLongestPadding) {
      section->Take(0, kContainerAlignment);
      padding += kContainerAlignment;
      continue;
    }
    padding = 0;
    const auto header = section->Peek<ContainerHeader>();
    if (!header || header->magic != kContainerMagic || header->header_size < sizeof(ContainerHeader)) {
      return Damaged("the fat binary");
    }
    const auto body = section->Take(header->header_size, header->body_size);
    auto container = body ? ReadContainer(*body) : std::nullopt;
    if (!container) return Damaged("the fat binary");
    if (!container->cubins.empty() || !container->ptx.empty()) {
      binary.containers.push_back(*std::move(container));
    }
  }
  return binary;
}

std::string Join(const std::set<Architecture>& architectures, const char* prefix) {
  return absl::StrJoin(architectures, ", ", [&](std::string* text, Architecture architecture) {
    absl::StrAppend(text, prefix, architecture.capability, SuffixLetter(architecture));
  });
}

}  // namespace

absl::StatusOr<FatBinary> ReadFatBinary(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return ErrnoError("cannot open it");
  if (!S_ISREG(status.st_mode)) return absl::InvalidArgumentError("not a regular file");
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) return ErrnoError("cannot open it");
  return ReadContainers(Range(file.get(), status.st_size));
}

Coverage CoverageOn(const FatBinary& binary, int capability) {
  const auto runs = [&](Architecture cubin) { return CubinRunsOn(cubin, capability); };
  const auto compiles = [&](Architecture ptx) { return PtxCompilesFor(ptx, capability); };
  Coverage coverage;
  for (const FatBinary::Container& container : binary.containers) {
    if (std::ranges::any_of(container.cubins, runs)) {
      ++coverage.native;
    } else if (std::ranges::any_of(container.ptx, compiles)) {
      ++coverage.from_ptx;
    } else {
      ++coverage.missing;
    }
  }
  return coverage;
}

std::string DescribeCode(const FatBinary& binary) {
  if (binary.containers.empty()) return "no GPU code";
  FatBinary::Container all;
  for (const FatBinary::Container& container : binary.containers) {
    all.cubins.insert(container.cubins.begin(), container.cubins.end());
    all.ptx.insert(container.ptx.begin(), container.ptx.end());
  }
  return absl::StrCat(all.cubins.empty() ? "no machine code" : Join(all.cubins, "sm_"), ", ",
                      all.ptx.empty() ? "no PTX" : "PTX for " + Join(all.ptx, "compute_"));
}

std::string TorchArchList(const std::set<int>& capabilities) {
  if (capabilities.empty()) return "";
  const auto append = [](std::string* text, int capability) { *text += FormatCapability(capability); };
  return absl::StrJoin(capabilities, ";", append) + "+PTX";
}

}  // namespace stallwatch

// Writes the bytes of an ELF file with GPU code. Fields are placed by offset, so as to share no layout with
// the reader that is under test.
#pragma once

#include <elf.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include "collector/base/file.h"
#include "collector/knowledge/fat_binary.h"

namespace stallwatch::synthetic {

inline constexpr uint64_t kExact = 0x100000;
inline constexpr uint64_t kFamily = 0x200000;

template <typename T>
void Put(std::string& bytes, size_t offset, const T& value) {
  std::memcpy(&bytes.at(offset), &value, sizeof(value));
}

inline std::string Entry(uint16_t kind, uint32_t capability, uint64_t flags = 0) {
  std::string bytes(64 + 24, '\x55');
  Put(bytes, 0, kind);
  Put<uint32_t>(bytes, 4, 64);
  Put<uint64_t>(bytes, 8, 24);
  Put(bytes, 28, capability);
  Put(bytes, 40, flags);
  return bytes;
}

inline std::string Ptx(uint32_t capability, uint64_t flags = 0) { return Entry(1, capability, flags); }
inline std::string Cubin(uint32_t capability, uint64_t flags = 0) { return Entry(2, capability, flags); }

inline std::string Container(const std::string& entries) {
  std::string bytes(16, '\0');
  Put<uint32_t>(bytes, 0, 0xBA55ED50);
  Put<uint16_t>(bytes, 4, 1);
  Put<uint16_t>(bytes, 6, 16);
  Put<uint64_t>(bytes, 8, entries.size());
  return bytes + entries;
}

// The section comes straight after the ELF header.
inline std::string Library(const std::string& section, const std::string& name = ".nv_fatbin") {
  const std::string names = '\0' + name + '\0';
  Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB},
                    .e_shoff = sizeof(header) + section.size() + names.size(),
                    .e_shentsize = sizeof(Elf64_Shdr),
                    .e_shnum = 3,
                    .e_shstrndx = 2};
  const Elf64_Shdr table[] = {
      {},
      {.sh_name = 1, .sh_type = SHT_PROGBITS, .sh_offset = sizeof(header), .sh_size = section.size()},
      {.sh_type = SHT_STRTAB, .sh_offset = sizeof(header) + section.size(), .sh_size = names.size()}};
  std::string bytes = std::string(sizeof(header), '\0') + section + names + std::string(sizeof(table), '\0');
  Put(bytes, 0, header);
  Put(bytes, header.e_shoff, table);
  return bytes;
}

// Gives `bytes` to ReadFatBinary, as a file in memory.
inline absl::StatusOr<FatBinary> ReadAsFile(std::string_view bytes) {
  const Descriptor file(memfd_create("library", MFD_CLOEXEC));
  if (!file || !WriteAll(file.get(), bytes)) std::abort();
  return ReadFatBinary("/proc/self/fd/" + std::to_string(file.get()));
}

}  // namespace stallwatch::synthetic

#include "shim/core/loaded_library.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace stallwatch::shim {
namespace {

// A symbol's entry in DT_VERSYM is the index of its version, and this bit if it is not the default one.
constexpr uint16_t kHiddenVersion = 0x8000;

// Version records are chained by offsets in bytes, and an offset of 0 ends the chain.
template <typename Next>
const Next* Follow(const void* record, size_t offset) {
  return offset != 0 ? reinterpret_cast<const Next*>(static_cast<const char*>(record) + offset) : nullptr;
}

uint32_t GnuHash(const char* name) {
  uint32_t hash = 5381;
  for (; *name != '\0'; ++name) hash = hash * 33 + static_cast<uint8_t>(*name);
  return hash;
}

}  // namespace

LoadedLibrary::LoadedLibrary(const dl_phdr_info& info)
    : path_(info.dlpi_name),
      base_(info.dlpi_addr),
      headers_(info.dlpi_phdr, info.dlpi_phnum),
      dynamic_(&kNoEntries) {
  for (const auto& header : headers_) {
    if (header.p_type == PT_DYNAMIC) dynamic_ = reinterpret_cast<const ElfW(Dyn)*>(base_ + header.p_vaddr);
  }
}

std::optional<LoadedLibrary> LoadedLibrary::Holding(const void* address) {
  return Find([&](const LoadedLibrary& library) { return library.Holds(address); });
}

bool LoadedLibrary::Holds(const void* address, uint32_t flags) const {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - base_;
  return std::ranges::any_of(headers_, [&](const auto& header) {
    return header.p_type == PT_LOAD && (header.p_flags & flags) == flags &&
           offset - header.p_vaddr < header.p_memsz;
  });
}

bool LoadedLibrary::IsSealed(const void* address) const {
  const uintptr_t page_size = getpagesize();
  const uintptr_t page = (reinterpret_cast<uintptr_t>(address) - base_) / page_size;
  // The loader rounds both ends down, so a last page that is only partly covered stays writable.
  return std::ranges::any_of(headers_, [&](const auto& header) {
    return header.p_type == PT_GNU_RELRO && page >= header.p_vaddr / page_size &&
           page < (header.p_vaddr + header.p_memsz) / page_size;
  });
}

uintptr_t LoadedLibrary::Value(ElfW(Sxword) tag) const {
  for (const ElfW(Dyn)* entry = dynamic_; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

bool LoadedLibrary::IsCalled(const char* name) const {
  if (std::strcmp(basename(path_), basename(name)) == 0) return true;
  const uintptr_t soname = Value(DT_SONAME);
  return soname != 0 && std::strcmp(Table<char>(DT_STRTAB) + soname, name) == 0;
}

std::span<const ElfW(Rela)> LoadedLibrary::Relocations(bool of_calls) const {
  const auto* const table = Table<ElfW(Rela)>(of_calls ? DT_JMPREL : DT_RELA);
  if (table == nullptr) return {};
  const std::span all(table, Value(of_calls ? DT_PLTRELSZ : DT_RELASZ) / sizeof(*table));
  // Relocations that name no symbol come first, and are skipped, since a large library has hundreds of
  // thousands.
  return of_calls ? all : all.subspan(std::min(Value(DT_RELACOUNT), all.size()));
}

void* LoadedLibrary::AddressOf(uint32_t symbol) const {
  return reinterpret_cast<void*>(base_ + Table<ElfW(Sym)>(DT_SYMTAB)[symbol].st_value);
}

const char* LoadedLibrary::VersionOf(uint32_t symbol) const {
  const auto* const versions = Table<uint16_t>(DT_VERSYM);
  if (versions == nullptr) return nullptr;
  const int index = versions[symbol] & ~kHiddenVersion;
  if (index <= VER_NDX_GLOBAL) return nullptr;
  const char* const strings = Table<char>(DT_STRTAB);
  for (const auto* own = Table<ElfW(Verdef)>(DT_VERDEF); own != nullptr;
       own = Follow<ElfW(Verdef)>(own, own->vd_next)) {
    if (own->vd_ndx == index) return strings + Follow<ElfW(Verdaux)>(own, own->vd_aux)->vda_name;
  }
  for (const auto* file = Table<ElfW(Verneed)>(DT_VERNEED); file != nullptr;
       file = Follow<ElfW(Verneed)>(file, file->vn_next)) {
    for (const auto* needed = Follow<ElfW(Vernaux)>(file, file->vn_aux); needed != nullptr;
         needed = Follow<ElfW(Vernaux)>(needed, needed->vna_next)) {
      if (needed->vna_other == index) return strings + needed->vna_name;
    }
  }
  return nullptr;
}

bool LoadedLibrary::Defines(uint32_t symbol, const char* name, const char* version) const {
  const ElfW(Sym)& entry = Table<ElfW(Sym)>(DT_SYMTAB)[symbol];
  if (entry.st_shndx == SHN_UNDEF || ELF64_ST_TYPE(entry.st_info) != STT_FUNC) return false;
  if (std::strcmp(Table<char>(DT_STRTAB) + entry.st_name, name) != 0) return false;
  const char* const defined = VersionOf(symbol);
  if (defined == nullptr) return true;
  if (version != nullptr) return std::strcmp(defined, version) == 0;
  return (Table<uint16_t>(DT_VERSYM)[symbol] & kHiddenVersion) == 0;
}

uint32_t LoadedLibrary::FindDefinition(const char* name, const char* version) const {
  struct GnuHashHeader {
    uint32_t buckets, first_symbol, filter_words, filter_shift;
  };
  const auto* const header = Table<GnuHashHeader>(DT_GNU_HASH);
  if (header == nullptr) {
    // The older table is rare, and is used only for its count of symbols.
    const auto* const older = Table<uint32_t>(DT_HASH);
    for (uint32_t symbol = 1; older != nullptr && symbol < older[1]; ++symbol) {
      if (Defines(symbol, name, version)) return symbol;
    }
    return 0;
  }
  if (header->buckets == 0) return 0;
  const auto* const buckets =
      Follow<uint32_t>(header, sizeof(*header) + header->filter_words * sizeof(void*));
  const uint32_t* const hashes = buckets + header->buckets;
  const uint32_t hash = GnuHash(name);
  for (uint32_t symbol = buckets[hash % header->buckets]; symbol != 0; ++symbol) {
    // The lowest bit of a stored hash marks the last symbol of its bucket.
    const uint32_t stored = hashes[symbol - header->first_symbol];
    if ((stored | 1) == (hash | 1) && Defines(symbol, name, version)) return symbol;
    if ((stored & 1) != 0) break;
  }
  return 0;
}

}  // namespace stallwatch::shim

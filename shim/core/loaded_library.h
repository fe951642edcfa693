// Reads the dynamic section of a library that is in memory.
//
// This serves code that runs while `dlopen` is initialising libraries. `dlsym` needs a handle, and asking
// `dlopen` for one at that point can run the job's constructors out of order.
#pragma once

#include <link.h>

#include <cstdint>
#include <optional>
#include <span>

namespace stallwatch::shim {

class LoadedLibrary {
 public:
  LoadedLibrary() = default;
  explicit LoadedLibrary(const dl_phdr_info& info);

  // The first library, in the order of loading, for which `matches` is true.
  template <typename Matches>
  static std::optional<LoadedLibrary> Find(Matches matches) {
    struct Search {
      Matches& matches;
      std::optional<LoadedLibrary> found;
    } search{matches, {}};
    const auto visit = [](dl_phdr_info* info, size_t, void* data) {
      auto& search = *static_cast<Search*>(data);
      if (const LoadedLibrary library(*info); search.matches(library)) search.found = library;
      return search.found ? 1 : 0;
    };
    dl_iterate_phdr(visit, &search);
    return search.found;
  }
  static std::optional<LoadedLibrary> Holding(const void* address);

  bool operator==(const LoadedLibrary& other) const { return headers_.data() == other.headers_.data(); }
  bool is_program() const { return path_[0] == '\0'; }
  // Whether `address` is in one of its segments that has all the `flags`.
  bool Holds(const void* address, uint32_t flags = 0) const;
  // Whether the loader has made the page of `address` read-only after relocating it.
  bool IsSealed(const void* address) const;

  // Whether this library would satisfy a dependency on `name`.
  bool IsCalled(const char* name) const;
  template <typename Visit>
  void ForEachDependency(Visit visit) const {
    const char* const strings = Table<char>(DT_STRTAB);
    for (const ElfW(Dyn)* entry = dynamic_; strings != nullptr && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_NEEDED) visit(strings + entry->d_un.d_val);
    }
  }

  // The index of the symbol that would satisfy a reference to `name`, or 0. `version` may be null.
  uint32_t FindDefinition(const char* name, const char* version) const;
  void* AddressOf(uint32_t symbol) const;
  // Returns null if the symbol has no version.
  const char* VersionOf(uint32_t symbol) const;

  // A word that the loader fills with the address of a symbol.
  struct Reference {
    void** slot;
    const char* name;
    uint32_t symbol;
    bool may_be_lazy;  // A lazy slot points into this library until the first call through it.
  };

  template <typename Visit>
  void ForEachReference(Visit visit) const {
    const auto* const symbols = Table<ElfW(Sym)>(DT_SYMTAB);
    const char* const strings = Table<char>(DT_STRTAB);
    if (symbols == nullptr || strings == nullptr) return;
    for (const bool of_calls : {false, true}) {
      for (const ElfW(Rela) & relocation : Relocations(of_calls)) {
        const uint32_t symbol = ELF64_R_SYM(relocation.r_info);
        if (symbol == 0) continue;
        visit(Reference{reinterpret_cast<void**>(base_ + relocation.r_offset),
                        strings + symbols[symbol].st_name, symbol, of_calls});
      }
    }
  }

 private:
  static constexpr ElfW(Dyn) kNoEntries{};

  // Returns 0 if the dynamic section has no such entry.
  uintptr_t Value(ElfW(Sxword) tag) const;
  // The loader turns some entries into addresses, and leaves others as offsets.
  template <typename Item>
  const Item* Table(ElfW(Sxword) tag) const {
    const uintptr_t value = Value(tag);
    if (value == 0) return nullptr;
    return reinterpret_cast<const Item*>(value < base_ ? base_ + value : value);
  }
  std::span<const ElfW(Rela)> Relocations(bool of_calls) const;
  bool Defines(uint32_t symbol, const char* name, const char* version) const;

  const char* path_ = nullptr;
  uintptr_t base_ = 0;
  std::span<const ElfW(Phdr)> headers_;
  const ElfW(Dyn) * dynamic_ = nullptr;
};

}  // namespace stallwatch::shim

#include "collector/live/observe/native_stack.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <libunwind-ptrace.h>

#include <cstdlib>
#include <filesystem>
#include <optional>

#include "collector/base/background_thread.h"
#include "collector/base/text.h"
#include "proto/clock.h"

namespace stallwatch {
namespace {

constexpr size_t kMaxNativeFrames = 24;
constexpr size_t kMaxNameLength = 120;

struct Target {
  ProcessMemory* memory;
  uint64_t stack_pointer;
  uint64_t instruction_pointer;
};

// libunwind's ptrace helpers find the unwind tables, and they use the one argument that accessors get. Our
// own accessors therefore find their target here.
thread_local const Target* target = nullptr;

int ReadWord(unw_addr_space_t, unw_word_t address, unw_word_t* value, int write, void*) {
  return write == 0 && target->memory->Read(address, value, sizeof(*value)) ? 0 : -UNW_EINVAL;
}

int ReadRegister(unw_addr_space_t, unw_regnum_t number, unw_word_t* value, int write, void*) {
  if (write != 0 || (number != UNW_REG_IP && number != UNW_REG_SP)) return -UNW_EBADREG;
  *value = number == UNW_REG_IP ? target->instruction_pointer : target->stack_pointer;
  return 0;
}

// A blocked thread's `syscall` file ends with its stack pointer and its instruction pointer. A running
// thread's says "running".
std::optional<Target> ReadRegisters(int pid, int tid, ProcessMemory& memory) {
  const std::vector<std::string> words =
      absl::StrSplit(ReadRegularFile(absl::StrFormat("/proc/%d/task/%d/syscall", pid, tid)).value_or(""),
                     absl::ByAnyChar(" \n"), absl::SkipEmpty());
  Target found{.memory = &memory};
  if (words.size() < 3 || !absl::SimpleHexAtoi(words[words.size() - 2], &found.stack_pointer) ||
      !absl::SimpleHexAtoi(words.back(), &found.instruction_pointer)) {
    return std::nullopt;
  }
  return found;
}

std::string LibraryAt(const std::string& maps, uint64_t address) {
  for (const absl::string_view line : absl::StrSplit(maps, '\n')) {
    char* rest = nullptr;
    const uint64_t begin = std::strtoull(line.data(), &rest, 16);
    if (line.empty() || address < begin || address >= std::strtoull(rest + 1, nullptr, 16)) continue;
    return std::string(line.substr(line.find_last_of("/ ") + 1));
  }
  return "?";
}

// A stripped library names only its exports, and libunwind then gives the nearest export below the address.
// Such a name lies before the start of the real function, and is replaced with "?".
std::string FunctionName(unw_cursor_t& cursor, uint64_t address) {
  char symbol[1024] = {};
  unw_word_t offset = 0;
  unw_proc_info_t function{};
  unw_get_proc_name(&cursor, symbol, sizeof(symbol), &offset);
  if (symbol[0] == '\0' || unw_get_proc_info(&cursor, &function) != 0 ||
      address - offset < function.start_ip) {
    return "?";
  }
  const std::string name = Demangle(symbol);
  return name.substr(0, std::min(name.find('(', 1), kMaxNameLength));
}

std::vector<std::string> Unwind(unw_cursor_t& cursor, const std::string& maps) {
  std::vector<std::string> frames;
  for (size_t depth = 0; depth < kMaxNativeFrames; ++depth) {
    if (depth > 0) {
      const int step_result = unw_step(&cursor);
      if (step_result <= 0) break;
    }
    unw_word_t address = 0;
    if (unw_get_reg(&cursor, UNW_REG_IP, &address) != 0) break;
    const std::string library = LibraryAt(maps, address);
    if (library.starts_with("libstallwatch")) continue;
    const std::string name = FunctionName(cursor, address);
    if (name.starts_with("_PyEval_EvalFrame")) break;  // the Python stack says the rest
    std::string frame = absl::StrFormat("%s (%s)", name, library);
    if (frames.empty() || frames.back() != frame) frames.push_back(std::move(frame));
  }
  return frames;
}

std::vector<std::string> ReadNativeStack(int pid, int tid, ProcessMemory& memory) {
  constexpr size_t kMaxMapsBytes = 16 << 20;
  const std::optional<Target> found = ReadRegisters(pid, tid, memory);
  if (!found) return {};
  memory.Forget();
  target = &*found;
  unw_accessors_t accessors = _UPT_accessors;
  accessors.access_mem = ReadWord;
  accessors.access_reg = ReadRegister;
  unw_addr_space_t space = unw_create_addr_space(&accessors, 0);
  void* tables = _UPT_create(pid);
  std::vector<std::string> frames;
  if (unw_cursor_t cursor;
      space != nullptr && tables != nullptr && unw_init_remote(&cursor, space, tables) == 0) {
    frames =
        Unwind(cursor, ReadRegularFile(absl::StrFormat("/proc/%d/maps", pid), kMaxMapsBytes).value_or(""));
  }
  if (tables != nullptr) _UPT_destroy(tables);
  if (space != nullptr) unw_destroy_addr_space(space);
  target = nullptr;
  return frames;
}

}  // namespace

std::vector<std::string> NativeStack(int pid, int tid, const ProcessMemory& memory) {
  // Unwinding reads the job's libraries, which may lie on the file system that has hung it.
  constexpr uint64_t kTimeout = 2 * kSecond;
  static BackgroundThread unwinder;
  const auto own_memory = std::make_shared<ProcessMemory>(memory.Clone());
  return unwinder.Try(kTimeout, [=] { return ReadNativeStack(pid, tid, *own_memory); })
      .value_or(std::vector<std::string>());
}

}  // namespace stallwatch

#include "tools/stallwatch/installation.h"

#include <absl/strings/str_format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "collector/base/file.h"

namespace stallwatch {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<fs::path> Find(const std::string& name, const char* from_bin) {
  std::error_code error;
  const fs::path own_folder = fs::read_symlink("/proc/self/exe", error).parent_path();
  for (const fs::path& folder : {own_folder, own_folder / from_bin}) {
    if (fs::path found = fs::canonical(folder / name, error); !error) return found;
  }
  return absl::NotFoundError(absl::StrFormat("%s is missing from %s; install stallwatch again", name,
                                             (own_folder / from_bin).lexically_normal().string()));
}

}  // namespace

absl::StatusOr<fs::path> FindHelperProgram(const std::string& name) {
  return Find(name, STALLWATCH_LIBEXEC_FROM_BIN);
}

absl::StatusOr<std::string> PreloadPath() {
  const absl::StatusOr<fs::path> shim = Find("libstallwatch.so", STALLWATCH_LIB_FROM_BIN);
  if (!shim.ok()) return shim.status();
  if (shim->string().find_first_of(" :$") == std::string::npos) return shim->string();

  // The dynamic loader splits LD_PRELOAD at spaces and colons and expands `$`, with no way to quote them, so
  // a link stands in for the path. The link's folder must be this user's alone, or another user could put a
  // library there.
  const fs::path folder = absl::StrFormat("/tmp/stallwatch-%d", geteuid());
  struct stat status{};
  mkdir(folder.c_str(), 0700);
  if (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & 077) != 0) {
    return absl::FailedPreconditionError(
        absl::StrFormat("LD_PRELOAD cannot name %s, and %s is not private enough for a link; install to a "
                        "path without spaces or colons",
                        shim->string(), folder.string()));
  }
  const fs::path link =
      folder / absl::StrFormat("libstallwatch-%x.so", std::hash<std::string>()(shim->string()));
  if (symlink(shim->c_str(), link.c_str()) != 0 && errno != EEXIST)
    return ErrnoError("cannot create " + link.string());
  return link.string();
}

}  // namespace stallwatch

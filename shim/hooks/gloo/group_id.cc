#include "shim/hooks/gloo/group_id.h"

#include "shim/events/groups.h"
#include "shim/python/api.h"

namespace stallwatch::shim {
namespace {

// Names start again after destroy_process_group, and debug mode makes two groups of each.
constinit HandleTable<uint64_t, 256> uses_of_name;

// Members find each other in the store under this name, so it is equal on all of them and on no other rank.
Object GroupName() {
  constexpr int kMaxFrames = 8;
  const Object key = Object::Own(py.PyUnicode_InternFromString("group_name"));
  Object frame = Object::CurrentFrame();
  for (int depth = 0; frame && depth < kMaxFrames; ++depth, frame = frame.Attribute("f_back")) {
    if (!frame.Code().Attribute("co_filename").Text().ends_with("/distributed_c10d.py")) continue;
    // From Python 3.13 on the locals are not a dict, so `Item` will not do.
    Object name = frame.Attribute("f_locals").Call("get", key.get());
    if (!name.Text().empty()) return name;
  }
  return {};
}

uint64_t MixGroupName(uint64_t hash) {
  if (py.Py_IsInitialized == nullptr || py.Py_IsInitialized() == 0) return hash;
  if (py.PyGILState_GetThisThreadState() == nullptr) return hash;
  const int gil = py.PyGILState_Ensure();
  for (const Object name = GroupName(); const char letter : name.Text()) hash = Mix(hash, letter);
  py.PyGILState_Release(gil);
  return hash;
}

}  // namespace

// A group made without torch.distributed's functions has no name. Two such groups of one size can get the
// same id, which the detectors see by two members at one position.
uint64_t NewGlooGroupId(uint32_t size) {
  const uint64_t name = MixGroupName(Mix(0, size));
  const GroupsLock lock;
  return Mix(name, ++uses_of_name[name]);
}

}  // namespace stallwatch::shim

#include "shim/core/routes.h"

#include <algorithm>
#include <cstddef>
#include <span>

#include "shim/core/loaded_library.h"
#include "shim/core/real_symbol.h"

// A copy of CUDA's runtime takes up to 64 routes, and a copy of NCCL up to 32.
#define STALLWATCH_ROUTES 512
#define STALLWATCH_QUOTE(text) #text
#define STALLWATCH_TEXT(macro) STALLWATCH_QUOTE(macro)

namespace stallwatch::shim {

struct Route {
  void* wrapper;
  void* target;
};

[[gnu::used]] constinit Route routes[STALLWATCH_ROUTES] asm("stallwatch_routes") = {};

namespace {

// The first target of each wrapper, by its index among the shim's symbols, of which there are about 500.
constinit std::atomic<void*> first_targets[1024] = {};

// Returns the first target, which is `target` unless there was one already.
void* OfferFirstTarget(uint32_t symbol, void* target) {
  if (symbol == 0 || symbol >= std::size(first_targets)) return nullptr;
  void* first = nullptr;
  return first_targets[symbol].compare_exchange_strong(first, target) ? target : first;
}

}  // namespace

#ifdef __x86_64__

// Each route has an entry, which notes the route's target and jumps to its wrapper. This is assembly because
// it must pass on the arguments of any function untouched. No call passes anything in r10 or r11, and
// only a variadic one uses rax.
using Entry = char[32];
[[gnu::visibility("hidden")]] extern Entry entries[STALLWATCH_ROUTES] asm("stallwatch_route_entries");
static_assert(sizeof(Route) == 16 && offsetof(Thread, routed_target) == 0);
asm(R"(
  .pushsection .text.stallwatch_route_entries, "ax", @progbits
  .balign 32
stallwatch_route_entries:
  .set .Lroute, 0
  .rept )" STALLWATCH_TEXT(STALLWATCH_ROUTES) R"(
  endbr64
  leaq stallwatch_routes + 16 * .Lroute(%rip), %r11
  movq stallwatch_this_thread@gottpoff(%rip), %r10
  jmp .Lenter_wrapper
  .balign 32
  .set .Lroute, .Lroute + 1
  .endr
.Lenter_wrapper:
  movq 8(%r11), %rax
  movq %rax, %fs:(%r10)
  jmp *(%r11)
  .popsection
)");

// Where no route is left, the calls go straight to their target, and are not watched.
static void* AddRoute(void* wrapper, void* target) {
  Route* const route = std::ranges::find_if(routes, [&](const Route& each) {
    return each.wrapper == nullptr || (each.wrapper == wrapper && each.target == target);
  });
  if (route == std::end(routes)) return target;
  if (route->wrapper == nullptr) *route = {wrapper, target};
  return entries[route - routes];
}

#else

// Without entries, the calls go straight to their target, and are not watched.
static void* AddRoute(void*, void* target) { return target; }

#endif

void* EntryFor(uint32_t symbol, void* wrapper, void* target) {
  return OfferFirstTarget(symbol, target) == target ? wrapper : AddRoute(wrapper, target);
}

void* FindFirstTarget(const char* name, const char* version) {
  const std::optional<LoadedLibrary> shim = LoadedLibrary::Holding(first_targets);
  const uint32_t symbol = shim ? shim->FindDefinition(name, version) : 0;
  void* first = OfferFirstTarget(symbol, nullptr);
  if (first == nullptr) first = OfferFirstTarget(symbol, FindRealSymbol(name, version));
  // The job may have unloaded that copy since. If it has not, this keeps it from doing so.
  if (first != nullptr && FindSymbolBeside(first, name, version) == first) return first;
  return FindRealSymbol(name, version);
}

}  // namespace stallwatch::shim

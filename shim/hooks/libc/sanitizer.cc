// A program built with AddressSanitizer refuses to start unless the sanitizer's library is loaded first,
// which no preload allows. The check guards against a library that hides the sanitizer's `malloc`. The shim
// has none, so it turns the check off. The program's own defaults, and ASAN_OPTIONS, come before these.
#include "shim/core/export.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer looks for this name.
extern "C" STALLWATCH_EXPORT const char* __asan_default_options() { return "verify_asan_link_order=0"; }

// The attributes that the shim's functions and variables need because it is preloaded into another program.
#pragma once

// Exports a symbol. All others are hidden, because a preloaded symbol shadows the job's own.
#define STALLWATCH_EXPORT __attribute__((visibility("default")))

// Declares a thread's own variable. The default TLS model may call malloc on first use, which a hook cannot
// afford.
#define STALLWATCH_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) constinit thread_local

// Marks a function that runs in every step, so that the linker puts all such functions side by side. A step
// of PyTorch empties the caches and the branch predictor. A hook's cost is therefore not in its instructions,
// but in the pages that it touches and in its jumps and calls, each of which takes some tens of nanoseconds.
// That is why these functions mark their branches as likely or unlikely: the usual way should run straight.
#define STALLWATCH_HOT [[gnu::hot]]
// Marks a table that such functions read. The linker sorts variables by alignment, so this keeps it on the
// page of the small ones, where the compiler would align it as it does the large tables.
#define STALLWATCH_HOT_TABLE [[gnu::aligned(8)]]
// Stands for `[[likely]]` where the branch is in the caller.
#define STALLWATCH_USUALLY(condition) (__builtin_expect(static_cast<bool>(condition), true) != 0)
// Marks a function that a hot one seldom calls, to keep its code out of the hot pages.
#define STALLWATCH_COLD [[gnu::cold, gnu::noinline]]

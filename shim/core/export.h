// The attributes that the shim's functions and variables need because it is preloaded into another program.
#pragma once

// Exports a symbol. All others are hidden, because a preloaded symbol shadows the job's own.
#define STALLWATCH_EXPORT __attribute__((visibility("default")))

// Declares a thread's own variable. The default TLS model may call malloc on first use, which a hook cannot
// afford.
#define STALLWATCH_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) constinit thread_local

// Marks a function that runs in every step, so that the linker puts all such functions side by side. A step
// of PyTorch empties the caches, so a hook's cost is in the pages and lines that it touches, not in its
// instructions.
#define STALLWATCH_HOT [[gnu::hot]]
// Marks a function that a hot one seldom calls, to keep its code out of the hot pages.
#define STALLWATCH_COLD [[gnu::cold, gnu::noinline]]

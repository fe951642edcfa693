#pragma once

// Everything else is hidden: a preloaded symbol shadows the job's own.
#define STALLWATCH_EXPORT __attribute__((visibility("default")))

// The dynamic model may call malloc on first use, which a hook cannot afford.
#define STALLWATCH_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) constinit thread_local

// What runs in every step. A step of PyTorch empties the caches, so the cost is in the pages and lines that a
// hook touches, not in its instructions. This puts such functions side by side.
#define STALLWATCH_HOT [[gnu::hot]]
// What such a function seldom calls. It stays out of the way.
#define STALLWATCH_COLD [[gnu::cold, gnu::noinline]]

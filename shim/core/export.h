#pragma once

// Everything else is hidden: a preloaded symbol shadows the job's own.
#define STALLWATCH_EXPORT __attribute__((visibility("default")))

// The dynamic model may call malloc on first use, which a hook cannot afford.
#define STALLWATCH_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) constinit thread_local

// The shim's only output: one line on stderr that says why it cannot watch the job.
#pragma once

namespace stallwatch::shim {

// Keeps the first reason until the process turns out to train, so that workers and other programs stay quiet.
[[gnu::format(printf, 1, 2)]] void HoldComplaint(const char* format, ...);

// Prints the held reason, once.
void Complain();

}  // namespace stallwatch::shim

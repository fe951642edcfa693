// Debian 12 and Ubuntu 22.04 have Catch2 2, and later releases have 3.
#pragma once

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>
using Catch::Approx;
inline auto HasText(const std::string& text) { return Catch::Matchers::ContainsSubstring(text); }
#else
#include <catch2/catch.hpp>
inline auto HasText(const std::string& text) { return Catch::Contains(text); }
#endif

// Finds the credentials in a URL such as `db://me:password@host`. No name marks them as secret, so they are
// known by the punctuation around them.
#pragma once

#include "proto/secrets/search.h"

namespace stallwatch {

// Reads the user and password that end at `at_sign`. Returns true if the URL has a placeholder such as `{}`
// for its password, so that the caller can look for the value that fills it.
bool FindUrlCredentials(std::string_view text, size_t at_sign, SecretSink found);

// Finds `abc` in `"db://me:" + "abc" + "@host"`, given the position of the quote before the `@`.
void FindJoinedPassword(std::string_view text, size_t quote, SecretSink found);

// Reads a URL that was cut off before its `@`, from just after its `://`. What follows the next colon is a
// password unless it is a port.
void FindPasswordInCutUrl(std::string_view text, size_t begin, SecretSink found);

}  // namespace stallwatch

// Failures that end a job. Our own bugs assert; one bad record is counted instead.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace hvtrace {

// The message is one line for the user: the cause, then the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The command line is wrong.
class UsageError : public Error {
 public:
  using Error::Error;
};

// A peer sent something that the protocol does not allow.
class ProtocolError : public Error {
 public:
  using Error::Error;
};

inline std::string errno_text(int code = errno) { return std::generic_category().message(code); }

[[noreturn]] inline void throw_errno(const std::string& what, const std::string& remedy = {}) {
  throw Error(what + ": " + errno_text() + (remedy.empty() ? "" : "; " + remedy));
}

}  // namespace hvtrace

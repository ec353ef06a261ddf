#pragma once

#include <string>
#include <vector>

#include "base/handles.hpp"

namespace hvtrace::sdk {

// Where this process looks for a collector. The environment is read once, by the constructor, because the
// service thread could race with the program's setenv.
class Discovery {
 public:
  Discovery();

  struct Attempt {
    Fd socket;
    bool queue_full = false;  // A collector is there, and too many programs wait for it.
  };

  // The first collector that accepts, if it runs as root or as this user.
  Attempt connect() const;

 private:
  std::string socket_;
  std::vector<std::string> folders_;
};

}  // namespace hvtrace::sdk

// What the service lets one client record.
#pragma once

#include "base/error.hpp"
#include "base/units.hpp"

namespace hvtrace {

struct Permission {
  enum class Level : uint8_t {
    kOwnPrograms,  // Only the programs of `user`.
    kAllData,      // Also the kernel, devices and other users' programs.
    kEverything,   // Also options that change the kernel or other programs.
  };

  Level level = Level::kOwnPrograms;
  Uid user = kNoUid;
  std::string reason;  // Why kOwnPrograms gives no more, for messages.
};

// A request goes beyond its Permission.
class NotPermitted : public Error {
 public:
  using Error::Error;
};

}  // namespace hvtrace

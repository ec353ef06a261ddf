#pragma once

#include <functional>

#include "wire/messages.hpp"

namespace hvtrace {

// Takes what a collector has to tell the merger. It does not call back into the collector.
using Reporter = std::function<void(wire::Report)>;

}  // namespace hvtrace

// The guest's side of `hvtrace demo --incident`.
#pragma once

#include <functional>
#include <string_view>

namespace demo {

// What the guest's program does to have slow requests.
struct Incident {
  using Action = std::function<void()>;
  static void nothing() {}

  Action in_every_request = nothing;
  // These three are for the unlucky requests alone.
  Action before = nothing;
  Action during = nothing;
  Action after = nothing;
};

// Makes the guest ready. Under a name that takes nothing of the guest, nothing happens. Throws
// std::runtime_error.
Incident prepare_incident(std::string_view name);

// The virtio-serial port of that name, or -1 if the guest has none yet.
int open_port(std::string_view name);

}  // namespace demo

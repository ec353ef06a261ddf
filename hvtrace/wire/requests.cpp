#include "wire/requests.hpp"

#include "record/patterns.hpp"

namespace hvtrace::wire {

Start request_for(const std::string& machine, Start request) {
  const auto is_elsewhere = [&](const std::string& text) {
    const Pattern pattern(text);
    return pattern.machine.empty() ? machine != "host" : !pattern.covers_machine(machine);
  };
  request.patterns = EventFilter::for_machine(request.patterns, machine);
  std::erase_if(request.devices, [&](const DeviceSpec& device) { return is_elsewhere(device.pattern); });
  std::erase_if(request.processes,
                [&](const MachineProcess& one) { return is_elsewhere(one.machine + "/"); });
  std::erase_if(request.probes, is_elsewhere);
  std::erase_if(request.stacks,
                [&](const std::string& text) { return !Pattern(text).covers_machine(machine); });
  if (machine != "host") request.cpus.clear();
  return request;
}

}  // namespace hvtrace::wire

// Which sources are one device. Each process that uses a device has a source of its own for it.
#pragma once

#include <map>

#include "record/catalog.hpp"

namespace hvtrace {

enum class DeviceId : uint32_t {};

// Sources of one machine that have the same name are one device, unless they are of one process too. The
// layers give equal devices different names, which those of release 1.0 did not.
class DeviceIds {
 public:
  // The catalog follows the stream.
  explicit DeviceIds(const Catalog& catalog) : catalog_(catalog) {}

  DeviceId of(SourceId source) { return known(source).device; }
  // The source's name, with its pid if another source had that name first. Viewers join tracks of one name.
  const std::string& distinct_name(SourceId source) { return known(source).name; }

 private:
  struct Known {
    DeviceId device;
    std::string name;
  };
  struct Namesakes {
    std::map<Pid, size_t> sources;  // How many each process has.
    std::vector<DeviceId> devices;
  };

  const Known& known(SourceId id);

  const Catalog& catalog_;
  std::map<std::pair<SourceId, Pid>, Known> known_;  // A long recording may give an id out again.
  std::map<std::pair<MachineId, std::string>, Namesakes> by_name_;
  uint32_t devices_ = 0;
};

}  // namespace hvtrace

#include "model/device_ids.hpp"

namespace hvtrace {

const DeviceIds::Known& DeviceIds::known(SourceId id) {
  const SourceInfo& source = catalog_.source(id);
  const auto [entry, is_new] = known_.try_emplace({id, source.pid});
  if (!is_new) return entry->second;
  Namesakes& namesakes = by_name_[{source.machine, source.name}];
  std::string name = source.name;
  const size_t ordinal = namesakes.sources[source.pid]++;
  if (ordinal > 0) name += " #" + std::to_string(ordinal + 1);
  if (namesakes.sources.size() > 1) name += " (pid " + std::to_string(raw(source.pid)) + ")";
  if (ordinal == namesakes.devices.size()) namesakes.devices.push_back(DeviceId{devices_++});
  return entry->second = {namesakes.devices[ordinal], std::move(name)};
}

}  // namespace hvtrace

// The block requests of all machines of a stream, however long, in fixed memory.
#pragma once

#include <functional>

#include "model/block_requests.hpp"

namespace hvtrace {

// "vda", or its numbers if the trace has no name for it.
std::string disk_name(const MachineInfo& machine, DiskId disk);

class BlockStream {
 public:
  // `error` is the bound of the completion.
  using Output = std::function<void(MachineId machine, const BlockRequest& request, Nanos error)>;

  // `output` gets each request whose start and completion were both seen. The catalog follows the stream.
  BlockStream(const Catalog& catalog, Output output) : catalog_(catalog), output_(std::move(output)) {}

  // Takes each machine's records in order.
  void add(const Event& event, const EventRole& role);
  void for_each_in_flight(const std::function<void(MachineId, const BlockRequest&)>& visit) const;

 private:
  struct Machine {
    BlockTracker tracker;
    size_t in_flight = 0;  // When the tracker was last cleared of the others.
  };

  const Catalog& catalog_;
  Output output_;
  std::map<MachineId, Machine> machines_;
};

}  // namespace hvtrace

// The kernel's events in a Perfetto trace, plain and compact.
#pragma once

#include "import/perfetto/clocks.hpp"

namespace hvtrace::import::perfetto {

// For one machine.
class Bundles {
 public:
  Bundles(Stage& stage, MachineId machine, const Clocks& clocks)
      : stage_(stage), machine_(machine), clocks_(clocks) {}

  // Throws BadMessage.
  void add(std::string_view bundle, const Sequence& sequence);
  void add_stats(std::string_view stats);
  // Packets are missing, so it is not known what runs on each CPU.
  void forget_threads();
  void finish();

 private:
  // Compact events leave out what follows from the switch before them.
  struct Cpu {
    void forget_thread() { *this = {.lost_at_start = lost_at_start, .lost = lost}; }

    Tid running = kNoTid;
    std::string name{};
    int64_t priority = 0;
    std::optional<uint64_t> lost_at_start{};
    uint64_t lost = 0;
  };
  struct Entry;

  static void read_compact(std::string_view compact, std::vector<Entry>& entries);
  void start_compact(const Entry& entry, const Cpu& cpu);
  bool start_event(std::string_view event, const Sequence& sequence);
  void start_known(const MessageField& payload, const Sequence& sequence);
  bool start_generic(std::string_view payload);
  void start_unknown(const MessageField& payload);
  void add_number(std::string_view name, FieldType type, uint64_t value);

  Stage& stage_;
  MachineId machine_;
  const Clocks& clocks_;
  std::map<uint32_t, Cpu> cpus_;
  Draft draft_;
};

}  // namespace hvtrace::import::perfetto

// Hands each packet of a Perfetto trace to the reader of its kind, for its machine.
#pragma once

#include <memory>

#include "import/perfetto/bundles.hpp"
#include "import/perfetto/track_events.hpp"

namespace hvtrace::import::perfetto {

class Packets {
 public:
  explicit Packets(Stage& stage) : stage_(stage) { machine_for(0); }

  // One that is not compressed. Throws BadMessage.
  void add(std::string_view packet);
  // An unknown number of packets is missing here.
  void note_gap(std::string_view cause);
  void finish();

 private:
  struct Machine {
    Machine(Stage& stage, MachineId own) : id(own), bundles(stage, own, clocks), events(stage, own, clocks) {}

    MachineId id;
    Clocks clocks;
    Bundles bundles;
    TrackEvents events;
    std::map<uint64_t, Sequence> sequences;
    std::map<std::pair<uint64_t, uint64_t>, uint64_t> sample_counts;  // The latest, by sequence and CPU.
  };
  struct Head;

  Machine& machine_for(uint64_t id);
  Sequence& sequence_for(Machine& machine, const Head& head);
  void add_payload(Machine& machine, Sequence& sequence, const Head& head, std::optional<Stamp> stamp);
  void add_snapshot(Machine& machine, Sequence& sequence, std::string_view snapshot);
  void add_system(const Machine& machine, std::string_view system);
  void add_process_tree(Machine& machine, std::string_view tree, Stamp since);
  void add_sample(Machine& machine, const Sequence& sequence, const Head& head, Stamp stamp);
  void lose(const Machine& machine, std::string_view cause);

  Stage& stage_;
  std::map<uint64_t, std::unique_ptr<Machine>> machines_;
  Draft draft_;
  uint64_t passed_over_ = 0;
};

}  // namespace hvtrace::import::perfetto

// What a VM's migration says about the traces of the two hosts: that they have one guest, how their clocks
// stand to each other, and which records both have.
#pragma once

#include <list>

#include "import/stage.hpp"

namespace hvtrace::import {

// One migration, as two inputs saw it.
struct Move {
  // Of the source's clock less the destination's.
  struct Range {
    Nanos least;
    Nanos most;
  };

  Stage* source;
  Stage* destination;
  MachineId guest;  // On the destination's stage.
  Migration out;
  Migration in;
  std::optional<Range> offset{};  // Nothing if it does not tie the clocks together.
  Range likely{};                 // The part of that which agrees with the times of the hypervisors' events.
};

// Gives each host among the .hvt inputs a name of its own, and each VM one name on all hosts, by its UUID.
std::vector<Move> find_moves(std::list<Stage>& stages);

// Once the inputs are placed: leaves out the destination's copies of records that the source has, narrows the
// bounds of the others that the guest brought along, and has each vCPU change hosts while it was paused.
// `offset` is the source's clock less the destination's, as they were placed.
void join_guest(const Move& move, Nanos offset);

}  // namespace hvtrace::import

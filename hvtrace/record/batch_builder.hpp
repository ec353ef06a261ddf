// Makes the batches of one stream, and sends them to a sink.
#pragma once

#include <functional>

#include "record/sink.hpp"

namespace hvtrace {

// Few enough to stay in the second-level cache (160 KiB), and enough that a batch's own cost is nothing.
inline constexpr size_t kBatchEvents = 4096;

// Room for the ordered events of one batch, from a pool. It is not cleared.
using EventArray = std::array<Event, kBatchEvents>;
std::shared_ptr<EventArray> take_event_array();

// What it is given waits until a batch is full or one of the calls below sends it. Any call but stage() may
// reach the sink, and so throw what the sink throws. Nothing is sent on destruction.
class BatchBuilder {
 public:
  // May change a definition, or return false to leave it out.
  using Amend = std::function<bool(Definition&)>;

  explicit BatchBuilder(Sink& sink) : sink_(sink) {}

  // With all definitions so far, and with only those that the sink has been sent.
  const Catalog& catalog() const { return catalog_; }
  const Catalog& sent_catalog() const { return sent_catalog_; }
  void allow_reuse() { catalog_.allow_reuse(); }

  // Throws Error as Catalog::apply() does. Records that wait are sent first if it could change their meaning.
  void define(const Definition& definition);
  // The same for a caller that has no records waiting. It never reaches the sink.
  void stage(const Definition& definition);
  // Makes room for that many more definitions at once, since a large list is costly to move.
  void expect_definitions(size_t count);
  // For a filter that keeps the ids: takes over the definitions of `batch`, and shares its catalog. `amend`
  // sees the trace's information, the statuses and the vCPUs, which are all that may differ.
  void follow(const Batch& batch, const Amend& amend);

  // These two copy the events and their payloads.
  void write(std::span<const Event> events);
  void write_side(std::span<const Event> events);

  // Sends ordered events with no copy. `owners` keep them and their payloads alive, at a cost of `bytes`.
  void share(std::span<const Event> events, std::vector<Owner> owners, size_t bytes, Nanos horizon = -kNever);
  // Sends ordered events whose payloads are in `from`: a part of its events, or changed copies of some. If
  // they are few, it copies the payloads, so that they do not keep the rest of `from` alive.
  void forward(const SharedBatch& from, std::span<const Event> events, Nanos horizon = -kNever);

  // Sends a batch with this horizon, even if nothing waits.
  void reach(Nanos horizon);
  // Sends what waits, if anything does.
  void send();
  // These two send what waits, and then pass the call on.
  void flush();
  void finish();

 private:
  // Copied records. The blocks of words never grow, so the payloads stay in place.
  struct Copies {
    std::vector<Event> side;
    std::vector<Event> events;
    std::vector<std::vector<Word>> words;
    size_t word_bytes = 0;
  };

  bool only_adds(const Definition& definition) const;
  void copy(std::span<const Event> events, std::vector<Event> Copies::*into);
  void send(std::span<const Event> events, std::vector<Owner> owners, size_t bytes, Nanos horizon);

  Sink& sink_;
  Catalog catalog_;
  Catalog sent_catalog_;
  std::vector<Definition> definitions_;
  std::shared_ptr<Copies> copies_;  // Null while no record waits.
  Nanos horizon_ = -kNever;
};

}  // namespace hvtrace

// A merged stream is a series of batches, and a sink is where it goes. Recording and exporting use the same
// sinks.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "record/catalog.hpp"
#include "record/event.hpp"

namespace hvtrace {

// Keeps some memory alive.
using Owner = std::shared_ptr<const void>;

// A batch never changes once it is sent, and owns all that it points to, so any thread may keep and read it.
// Its parts come in the order of its members: definitions, then side events, then ordered events. A ledger
// among the definitions therefore counts only the records of earlier batches. BatchBuilder makes batches.
struct Batch {
  Catalog catalog;                      // With `definitions` applied.
  std::vector<Definition> definitions;  // Those since the previous batch.
  std::span<const Event> side;          // Late and deferred records, at their true times, in no order.
  std::span<const Event> events;        // In order of time, within a batch and from one to the next.
  Nanos horizon = -kNever;              // No later batch has an ordered event before this.
  std::vector<Owner> owners;            // Of the events and their payloads.
  size_t owned_bytes = 0;

  // The memory that it keeps alive. What it shares with its neighbours in the stream is divided among them,
  // so the sum over a queue of batches is what the queue holds.
  size_t bytes() const { return sizeof(Batch) + definitions.capacity() * sizeof(Definition) + owned_bytes; }
  bool has_records() const { return !events.empty() || !side.empty(); }
};

using SharedBatch = std::shared_ptr<const Batch>;

// One thread at a time makes the calls. A sink that fails throws Error.
class Sink {
 public:
  virtual ~Sink() = default;

  // A sink gets every batch of its stream, from the first.
  virtual void write(const SharedBatch& batch) = 0;
  // Pushes out what is buffered, so that it outlives a crash.
  virtual void flush() = 0;
  virtual void finish() = 0;
  // For a caller that watches the size of the sink's file. If work that is under way on other threads could
  // take the file to `bytes`, it waits for that work. Unlike flush(), it cuts no block short.
  virtual void catch_up_near(uint64_t /*bytes*/) {}
};

// A base for a sink that reads the parts of each batch in turn, and keeps none of them.
class Consumer : public Sink {
 public:
  void write(const SharedBatch& batch) final {
    catalog_ = batch->catalog;
    for (const Definition& definition : batch->definitions) define(definition);
    if (!batch->side.empty()) consume_side(batch->side);
    if (!batch->events.empty()) consume(batch->events);
  }
  void flush() override {}
  void finish() override {}

  // That of the latest batch. The object stays in place, but references into it last for one batch only.
  const Catalog& catalog() const { return catalog_; }

 protected:
  // The catalog already has this definition, and the later ones of the same batch.
  virtual void define(const Definition& /*definition*/) {}
  virtual void consume(std::span<const Event> events) = 0;
  virtual void consume_side(std::span<const Event> events) { consume(events); }

 private:
  Catalog catalog_;
};

class Fanout final : public Sink {
 public:
  void add(Sink& sink) { sinks_.push_back(&sink); }

  void write(const SharedBatch& batch) override {
    for (Sink* sink : sinks_) sink->write(batch);
  }
  void flush() override {
    for (Sink* sink : sinks_) sink->flush();
  }
  void finish() override {
    for (Sink* sink : sinks_) sink->finish();
  }

 private:
  std::vector<Sink*> sinks_;
};

}  // namespace hvtrace

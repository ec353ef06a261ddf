// The one tracker of block requests: it pairs each completion with its issue.
#pragma once

#include <map>
#include <tuple>

#include "model/event_roles.hpp"

namespace hvtrace {

struct BlockRequest {
  enum class Operation : uint8_t { kRead, kWrite, kFlush, kOther };

  Nanos start = -kNever;  // When it was queued, or else issued. -kNever if neither was seen.
  Nanos end = kNever;     // kNever while it is in flight.
  DiskId disk{};
  Tid submitter = kNoTid;
  Tid page_owner = kNoTid;  // Of the file that the submitter was last writing back.
  uint32_t sectors = 0;     // Of 512 bytes.
  Operation operation = Operation::kOther;
};

// Keeps every request of one machine, so it is for a bounded part of a trace.
class BlockTracker {
 public:
  // Takes the machine's block events in order. For a completion, returns the request's index.
  std::optional<size_t> update(const Catalog& catalog, const Event& event, const EventRole::Block& fields);
  // The thread's further writes are of this owner's pages.
  void write_back(Tid writer, Tid owner) { page_owners_[writer] = owner; }
  // After a loss: those in flight may have been completed unseen, and end here.
  void forget(Nanos time);

  bool has_requests_in_flight() const { return !queued_.empty() || !issued_.empty(); }
  // In the order of their first records.
  const std::vector<BlockRequest>& requests() const { return requests_; }

 private:
  using Place = std::pair<DiskId, uint64_t>;

  std::vector<BlockRequest> requests_;
  std::map<Tid, Tid> page_owners_;  // By writer.
  // Two requests can have one place, as all flushes do. The earlier is then taken to end first.
  std::multimap<Place, size_t> queued_;
  std::multimap<Place, size_t> issued_;
};

}  // namespace hvtrace

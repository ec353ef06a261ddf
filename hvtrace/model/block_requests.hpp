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

constexpr std::string_view name_of(BlockRequest::Operation operation) {
  constexpr std::string_view kNames[] = {"read", "write", "flush", "other"};
  return kNames[raw(operation)];
}

inline uint64_t bytes_of(const BlockRequest& request) { return uint64_t{request.sectors} * 512; }

// Keeps every request of one machine, so it is for a bounded part of a trace. BlockStream is for a whole one.
class BlockTracker {
 public:
  // Takes the machine's block events in order. For a completion, returns the request's index.
  std::optional<size_t> update(const Catalog& catalog, const Event& event, const EventRole::Block& fields);
  // The thread's further writes are of this owner's pages.
  void write_back(Tid writer, Tid owner) { page_owners_[writer] = owner; }
  // After a loss: those in flight may have been completed unseen, and end here.
  void forget(Nanos time);

  // For a long stream: keeps only the requests in flight that began from `since` on. Indices change.
  void keep_in_flight(Nanos since);

  // One that is only queued may have been merged into another, and is left out.
  template <class Visit>
  void for_each_issued(Visit visit) const {
    for (const auto& [place, index] : issued_) visit(requests_[index]);
  }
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

#include "model/block_requests.hpp"

namespace hvtrace {
namespace {

// The kernel's letters start with an F for a flush, which may come before a write: "FF", "FWS".
BlockRequest::Operation operation_of(std::string_view letters) {
  if (letters.find('W') != std::string_view::npos) return BlockRequest::Operation::kWrite;
  if (letters.starts_with('F')) return BlockRequest::Operation::kFlush;
  return letters.starts_with('R') ? BlockRequest::Operation::kRead : BlockRequest::Operation::kOther;
}

}  // namespace

std::optional<size_t> BlockTracker::update(const Catalog& catalog, const Event& event,
                                           const EventRole::Block& fields) {
  using Stage = EventRole::Block::Stage;
  BlockRequest request{.disk = DiskId{static_cast<uint32_t>(event.payload[fields.disk])},
                       .sectors = static_cast<uint32_t>(event.payload[fields.sectors]),
                       .operation = operation_of(event.text(catalog.schema(event.schema), fields.operation))};
  // An empty write only asks for a flush, which has records of its own. The kernel never issues it.
  if (request.sectors == 0 && request.operation == BlockRequest::Operation::kWrite) return std::nullopt;
  // A request with no data has a different sector at each stage.
  const Place place{request.disk, request.sectors == 0 ? UINT64_MAX : event.payload[fields.sector]};

  size_t index = requests_.size();
  auto& earlier = fields.stage == Stage::kCompleted ? issued_ : queued_;
  if (const auto found = earlier.lower_bound(place); found != earlier.end() && found->first == place) {
    index = found->second;
    earlier.erase(found);
  } else if (const auto again = issued_.find(place); again != issued_.end() && request.sectors != 0) {
    // A full device has turned it away, and it is offered once more.
    index = again->second;
    issued_.erase(again);
  } else {
    if (fields.stage != Stage::kCompleted) {
      request.start = event.time;
      request.submitter = event.tid;
      if (const auto owner = page_owners_.find(event.tid); owner != page_owners_.end())
        request.page_owner = owner->second;
    }
    requests_.push_back(request);
  }
  if (fields.stage == Stage::kCompleted) {
    requests_[index].end = event.time;
    return index;
  }
  (fields.stage == Stage::kQueued ? queued_ : issued_).emplace(place, index);
  return std::nullopt;
}

void BlockTracker::keep_in_flight(Nanos since) {
  std::vector<BlockRequest> kept;
  for (auto* open : {&queued_, &issued_}) {
    std::erase_if(*open, [&](const auto& entry) { return requests_[entry.second].start < since; });
    for (auto& [place, index] : *open) kept.push_back(requests_[std::exchange(index, kept.size())]);
  }
  requests_ = std::move(kept);
}

void BlockTracker::forget(Nanos time) {
  for (auto* open : {&queued_, &issued_}) {
    for (const auto& [place, index] : *open) requests_[index].end = time;
    open->clear();
  }
}

}  // namespace hvtrace

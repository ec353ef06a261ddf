#include "file/side_blocks.hpp"

#include <algorithm>
#include <string>
#include <tuple>

namespace hvtrace::hvt {
namespace {

constexpr size_t kFirstFewBytes = 8192;
constexpr size_t kLeastPieceBytes = 4096;
constexpr size_t kMostPieceBytes = 32 << 10;

// In the temporary file, this is followed by the events and then their payloads.
struct SpilledPiece {
  uint64_t events = 0;
  uint64_t words = 0;
  Nanos next{};  // The first time of the block's next piece, or Nanos::max().
};

size_t memory_of(const DecodedBlock& block) {
  return block.events.capacity() * sizeof(Event) + block.words.capacity() * sizeof(Word);
}

size_t count_that_fit(std::span<const Event> events, size_t room) {
  size_t count = 0;
  for (size_t bytes = 0; count < events.size(); ++count) {
    bytes += sizeof(Event) + events[count].payload_words * sizeof(Word);
    if (bytes > room) break;
  }
  return count;
}

// The first few events, up to the longest pause among them, which is most likely where the block's bulk
// begins. None if the bulk has begun already: no pause since `now` is a sixteenth of the block's time.
size_t count_early(std::span<const Event> events, Nanos now) {
  const size_t fit = count_that_fit(events, kFirstFewBytes);
  if (fit == 0 || fit == events.size()) return fit;
  const auto pause_before = [&](size_t index) { return events[index].time - events[index - 1].time; };
  size_t count = fit;
  for (size_t index = 1; index < fit; ++index) {
    if (pause_before(index) > pause_before(count)) count = index;
  }
  const Nanos long_pause = (events.back().time - events.front().time) / 16;
  return pause_before(count) < long_pause && events.front().time - long_pause < now ? 0 : count;
}

size_t words_in(std::span<const Event> events) {
  size_t words = 0;
  for (const Event& event : events) words += event.payload_words;
  return words;
}

void point_at_payloads(DecodedBlock& block) {
  const Word* payload = block.words.data();
  for (Event& event : block.events) event.payload = std::exchange(payload, payload + event.payload_words);
}

}  // namespace

SideBlocks::SideBlocks(std::vector<const IndexEntry*> blocks, Read read, size_t room_bytes)
    : read_(std::move(read)), room_bytes_(room_bytes) {
  std::stable_sort(blocks.begin(), blocks.end(),
                   [](auto* a, auto* b) { return a->header.first < b->header.first; });
  blocks_.reserve(blocks.size());
  for (const IndexEntry* entry : blocks) {
    blocks_.push_back({.entry = entry, .rest_from = Nanos{entry->header.first}});
    push(blocks_.size() - 1);
  }
}

// As std::pop_heap, but the way down is computed. Among scattered records, a branch there is guessed wrong at
// every other level.
size_t SideBlocks::pop() {
  const size_t index = heap_.front().second;
  size_t hole = 0;
  for (size_t child = 1; child + 1 < heap_.size(); child = 2 * hole + 1) {
    const auto& [left, right] = std::tie(heap_[child], heap_[child + 1]);
    child += size_t{right.first < left.first} +
             (size_t{right.first == left.first} & size_t{right.second < left.second});
    heap_[std::exchange(hole, child)] = heap_[child];
  }
  heap_[hole] = heap_.back();
  heap_.pop_back();
  if (hole < heap_.size())
    std::push_heap(heap_.begin(), heap_.begin() + static_cast<ptrdiff_t>(hole) + 1, std::greater());
  return index;
}

void SideBlocks::push(size_t index) {
  const Block& block = blocks_[index];
  if (block.left.empty() && block.rest == Rest::kNone) return;
  heap_.emplace_back(block.left.empty() ? block.rest_from : block.left.front().time, index);
  std::push_heap(heap_.begin(), heap_.end(), std::greater());
}

void SideBlocks::hold(Block& block, std::unique_ptr<DecodedBlock> memory, std::span<const Event> events) {
  held_bytes_ += memory_of(*memory);
  if (block.rest == Rest::kNone) whole_bytes_ += memory_of(*memory);
  block.memory = std::move(memory);
  block.left = events;
}

void SideBlocks::release_spent() {
  Block* block = std::exchange(spent_, nullptr);
  if (block == nullptr) return;
  held_bytes_ -= memory_of(*block->memory);
  if (block->rest == Rest::kNone) whole_bytes_ -= memory_of(*block->memory);
  block->memory.reset();
}

void SideBlocks::decode(Block& block) {
  const bool again = std::exchange(block.rest, Rest::kNone) == Rest::kInBlock;
  if (!scratch_) scratch_ = std::make_unique<DecodedBlock>();
  std::span<const Event> events = read_(*block.entry, *scratch_, again);
  // The file may have changed since the first reading.
  events = events.subspan(std::min<size_t>(block.rest_at, events.size()));
  if (events.empty()) return;
  if (whole_bytes_ < room_bytes_ / 4) return hold(block, std::move(scratch_), events);
  const size_t early = again ? 0 : count_early(events, block.rest_from);
  if (early > 0) return keep_first_few(block, events, early);
  whole_bytes_ < room_bytes_ ? hold(block, std::move(scratch_), events) : spill(block, events);
}

void SideBlocks::keep_first_few(Block& block, std::span<const Event> events, size_t count) {
  if (count < events.size()) {
    block.rest = Rest::kInBlock;
    block.rest_from = events[count].time;
    block.rest_at = count;
  }
  auto copy = std::make_unique<DecodedBlock>();
  copy->events.assign(events.begin(), events.begin() + static_cast<ptrdiff_t>(count));
  copy->words.reserve(words_in(copy->events));
  for (const Event& event : copy->events)
    copy->words.insert(copy->words.end(), event.payload, event.payload + event.payload_words);
  point_at_payloads(*copy);
  const std::span<const Event> kept = copy->events;
  hold(block, std::move(copy), kept);
}

void SideBlocks::spill(Block& block, std::span<const Event> events) {
  block.rest = Rest::kSpilled;
  block.rest_from = events.front().time;
  block.rest_at = spilled_.size();
  // One piece of each block may be in memory at a time.
  const size_t piece_bytes = std::clamp(room_bytes_ / 8 / blocks_.size(), kLeastPieceBytes, kMostPieceBytes);
  std::string bytes;
  const auto append = [&](const void* data, size_t size) {
    bytes.append(static_cast<const char*>(data), size);
  };
  while (!events.empty()) {
    const auto piece = events.first(std::max<size_t>(1, count_that_fit(events, piece_bytes)));
    events = events.subspan(piece.size());
    const SpilledPiece head{piece.size(), words_in(piece),
                            events.empty() ? Nanos::max() : events.front().time};
    append(&head, sizeof head);
    append(piece.data(), piece.size_bytes());
    for (const Event& event : piece) append(event.payload, event.payload_words * sizeof(Word));
  }
  spilled_.append(bytes);
  ++spilled_blocks_;
}

void SideBlocks::read_spilled(Block& block) {
  SpilledPiece head;
  spilled_.read(block.rest_at, &head, sizeof head);
  auto piece = std::make_unique<DecodedBlock>();
  piece->events.resize(head.events);
  piece->words.resize(head.words);
  spilled_.read(block.rest_at, piece->events.data(), head.events * sizeof(Event));
  spilled_.read(block.rest_at, piece->words.data(), head.words * sizeof(Word));
  point_at_payloads(*piece);
  block.rest_from = head.next;
  if (head.next == Nanos::max()) {
    block.rest = Rest::kNone;
    if (--spilled_blocks_ == 0) spilled_.clear();
  }
  const std::span<const Event> events = piece->events;
  hold(block, std::move(piece), events);
}

bool SideBlocks::has_before(Nanos limit) {
  release_spent();
  while (earliest() < limit) {
    if (!blocks_[heap_.front().second].left.empty()) return true;
    const size_t index = pop();
    Block& block = blocks_[index];
    block.rest == Rest::kSpilled ? read_spilled(block) : decode(block);
    push(index);
  }
  if (heap_.empty()) scratch_.reset();
  return false;
}

std::span<const Event> SideBlocks::take_before(Nanos limit) {
  if (!has_before(limit)) return {};
  const size_t index = pop();
  Block& block = blocks_[index];
  const auto is_due = [&](const Event& event) {
    return event.time < limit && (heap_.empty() || std::pair(event.time, index) < heap_.front());
  };
  const std::span<const Event> taken(block.left.begin(),
                                     std::find_if_not(block.left.begin(), block.left.end(), is_due));
  block.left = block.left.subspan(taken.size());
  if (block.left.empty()) spent_ = &block;
  // With many blocks in turn, the processor cannot foresee what this one's next turn will read.
  if (block.left.size() > 1) {
    __builtin_prefetch(block.left.front().payload);
    __builtin_prefetch(&block.left[1]);
    __builtin_prefetch(&block.left[1] + 1);
  }
  push(index);
  return taken;
}

}  // namespace hvtrace::hvt

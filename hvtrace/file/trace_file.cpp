#include "file/trace_file.hpp"

#include <algorithm>
#include <list>

#include "base/error.hpp"
#include "base/pool.hpp"
#include "file/column_decoder.hpp"
#include "file/definition_codec.hpp"
#include "file/open_state.hpp"
#include "record/batch_builder.hpp"

namespace hvtrace {

using hvt::BlockType;
using hvt::IndexEntry;

namespace {

// With their payloads, this many stay in the second-level cache from the decoder to the last sink.
constexpr size_t kPieceRecords = 2048;

}  // namespace

// One pass over the file. Side blocks are opened when the stream reaches their first time and dropped when
// they run out, so memory follows how many of them overlap, not how many there are.
class TraceFile::Replay {
 public:
  Replay(TraceFile& trace, Sink& sink, const Window& window, BlockSink* copier = nullptr)
      : trace_(trace), out_(sink), copier_(copier), window_(window) {
    trace_.read_stacks();
    // A copied block would lack the stacks that its samples refer to.
    if (!trace_.stacks_->empty()) copier_ = nullptr;
    for (const IndexEntry& block : blocks()) {
      if (block.header.type == BlockType::kSideEvents && touches_window(block)) unopened_.push_back(&block);
    }
    std::stable_sort(unopened_.begin(), unopened_.end(),
                     [](auto* a, auto* b) { return a->header.first < b->header.first; });
  }

  bool step() {
    if (!std::exchange(started_, true)) {
      for (const IndexEntry& block : blocks()) {
        if (block.header.type == BlockType::kCatalog) define(block);
      }
      checkpoint_ = find_checkpoint();
    } else if (!unsent_.empty()) {
      weave();
    } else if (decoder_) {
      take_piece();
    } else if (next_block_ < blocks().size()) {
      take(blocks()[next_block_++]);
    } else if (!weave_side_before(Nanos::max())) {
      send();
    } else {
      send();
      send_context();
      for (const SourceInfo& source : catalog_.sources()) out_.define(trace_.catalog_.status(source.id));
      out_.finish();
      // A merge keeps many files open, and reads only some at a time.
      trace_.file_.free_buffer();
      std::string().swap(trace_.content_);
      return false;
    }
    out_.send();
    return true;
  }

 private:
  struct SideBlock {
    hvt::DecodedBlock decoded;
    std::span<const Event> left;
  };

  const std::vector<IndexEntry>& blocks() const { return trace_.file_.blocks(); }
  bool touches_window(const IndexEntry& block) const {
    return Nanos{block.header.last} >= window_.from && Nanos{block.header.first} <= window_.to;
  }
  void define(const IndexEntry& block) {
    trace_.read_definitions(block, [&](const Definition& definition) { out_.stage(definition); });
  }

  void take(const IndexEntry& block) {
    const BlockType type = block.header.type;
    const bool builds_context = window_.with_context && (checkpoint_ == nullptr || &block >= checkpoint_);
    if (type == BlockType::kEvents && Nanos{block.header.first} > window_.to) {
      next_block_ = blocks().size();
    } else if (type == BlockType::kNames || (type == BlockType::kClocks && window_.from == -kNever)) {
      define(block);
    } else if (&block == checkpoint_ && trace_.read_events(block, fresh_piece())) {
      if (believed(block, decoded_->events.empty() || decoded_->events.back().time < window_.from))
        open_.update(decoded_->events);
    } else if (copier_ != nullptr && copy(block)) {
      return;
    } else if (type == BlockType::kEvents && (builds_context || touches_window(block)) &&
               believed(block, trace_.file_.read(block, content_))) {
      decoder_.emplace(block.header, content_, catalog_);
      decoding_ = &block;
      builds_context_ = builds_context;
    }
  }

  // Decodes the next part of the block of events that take() opened.
  void take_piece() {
    const bool in_order = decoder_->next(fresh_piece(), kPieceRecords) &&
                          (decoded_->events.empty() || decoded_->events.front().time >= ordered_until_);
    if (believed(*decoding_, in_order) && !decoded_->events.empty()) {
      ordered_until_ = decoded_->events.back().time;
      trace_.stacks_->restore(catalog_, decoded_->events);
      unsent_ = take_window(decoded_->events, builds_context_);
    }
    if (!in_order || decoder_->done()) decoder_.reset();
  }

  // Batches may still point into the previous piece, so each gets memory of its own.
  hvt::DecodedBlock& fresh_piece() {
    decoded_.reset();
    decoded_ = spare_blocks_.take();
    return *decoded_;
  }

  // Sinks rely on the order, so a block that breaks it is damaged, whatever its checksum says.
  bool believed(const IndexEntry& block, bool in_order) {
    if (!in_order) trace_.damaged_.insert(block.offset);
    return in_order;
  }

  // False if the block is not one to copy, or cannot be: side records would have to be woven in.
  bool copy(const IndexEntry& block) {
    hvt::BlockFile& file = trace_.file_;
    if (block.header.type == BlockType::kCheckpoint && inside_window_ && file.intact(block)) {
      copier_->copy(file.stored(), {});
      return true;
    }
    if (block.header.type != BlockType::kEvents) return false;
    const Nanos last{block.header.last};
    inside_window_ = Nanos{block.header.first} >= window_.from && last <= window_.to;
    if (!inside_window_ || next_side(last) != nullptr) return false;
    send_context();
    std::vector<uint32_t> counts;
    if (!file.read(block, trace_.content_) ||
        !hvt::count_by_lane(block.header, trace_.content_, catalog_, counts))
      return false;
    out_.send();
    copier_->copy(file.stored(), counts);
    return true;
  }

  // The last one that is followed by events from before the window.
  const IndexEntry* find_checkpoint() const {
    const IndexEntry* found = nullptr;
    const IndexEntry* candidate = nullptr;
    for (const IndexEntry& block : blocks()) {
      if (block.header.type == BlockType::kCheckpoint) candidate = &block;
      if (block.header.type == BlockType::kEvents && Nanos{block.header.first} < window_.from)
        found = candidate;
    }
    return window_.with_context ? found : nullptr;
  }

  // Returns the part that is in the window, and notes what the part before it leaves open.
  std::span<const Event> take_window(std::span<const Event> events, bool track_slices) {
    const auto early = [&](const Event& event) { return event.time < window_.from; };
    const auto in_time = [&](const Event& event) { return event.time <= window_.to; };
    const auto first = std::partition_point(events.begin(), events.end(), early);
    if (track_slices) open_.update({events.begin(), first});
    for (auto event = events.begin(); window_.with_context && event != first; ++event) {
      const bool span = catalog_.schema(event->schema).kind == EventKind::kSpan;
      if (span && event->time + event->duration() > window_.from) running_spans_.push(*event);
    }
    return {first, std::partition_point(first, events.end(), in_time)};
  }

  // The side block with the earliest next event, if that is before `limit`.
  SideBlock* next_side(Nanos limit) {
    while (true) {
      SideBlock* earliest = nullptr;
      for (SideBlock& side : opened_) {
        if (side.left.empty() || side.left.front().time >= limit) continue;
        earliest = &side;
        limit = side.left.front().time;
      }
      if (next_unopened_ == unopened_.size() || Nanos{unopened_[next_unopened_]->header.first} >= limit) {
        return earliest;
      }
      if (earliest != nullptr) ++limit;
      SideBlock& side = opened_.emplace_back();
      if (trace_.read_events(*unopened_[next_unopened_++], side.decoded)) {
        side.left = take_window(side.decoded.events, false);
      }
    }
  }

  // False if it stopped early, at the end of a side block, so that the block can be freed.
  bool weave_side_before(Nanos limit) {
    while (SideBlock* side = next_side(limit)) {
      batch_.push_back(side->left.front());
      side->left = side->left.subspan(1);
      if (side->left.empty()) return false;
    }
    return true;
  }

  void weave() {
    if (next_side(unsent_.back().time) == nullptr) {
      send_context();
      out_.share(std::exchange(unsent_, {}), {decoded_, trace_.stacks_},
                 decoded_->events.capacity() * sizeof(Event) + decoded_->words.capacity() * sizeof(Word));
      return;
    }
    for (; !unsent_.empty() && weave_side_before(unsent_.front().time); unsent_ = unsent_.subspan(1)) {
      batch_.push_back(unsent_.front());
    }
    send();
  }

  void send() {
    if (!batch_.empty()) {
      send_context();
      out_.write(batch_);
      batch_.clear();
    }
    opened_.remove_if([](const SideBlock& side) { return side.left.empty(); });
  }

  void send_context() {
    if (std::exchange(context_sent_, true)) return;
    std::vector<Event> context;
    for (const auto part : {open_.events(), running_spans_.events()}) {
      context.insert(context.end(), part.begin(), part.end());
    }
    sort_by_time(context);
    if (!context.empty()) out_.write(context);
  }

  TraceFile& trace_;
  BatchBuilder out_;
  BlockSink* copier_;
  bool inside_window_ = false;  // Whether all of the last block of events was.
  Window window_;
  const Catalog& catalog_ = out_.catalog();
  OpenState open_{catalog_};
  EventBuffer running_spans_;
  bool started_ = false;
  bool context_sent_ = false;
  const IndexEntry* checkpoint_ = nullptr;
  size_t next_block_ = 0;
  Nanos ordered_until_ = Nanos::min();
  const IndexEntry* decoding_ = nullptr;
  bool builds_context_ = false;  // Whether that block does.
  std::string content_;          // Of that block.
  std::optional<hvt::ColumnDecoder> decoder_;
  Pool<hvt::DecodedBlock> spare_blocks_{4};
  std::shared_ptr<hvt::DecodedBlock> decoded_;
  std::span<const Event> unsent_;  // Of decoded_.
  std::vector<const IndexEntry*> unopened_;
  size_t next_unopened_ = 0;
  std::list<SideBlock> opened_;
  std::vector<Event> batch_;
};

TraceFile::TraceFile(std::string path) : file_(std::move(path)) {
  for (const BlockType type : {BlockType::kCatalog, BlockType::kLedger}) {
    for (const IndexEntry& block : file_.blocks()) {
      if (block.header.type == type)
        read_definitions(block, [&](const Definition& one) { catalog_.apply(one); });
    }
  }
}

// If `apply` throws Error, the rest of the block is left out as damaged.
void TraceFile::read_definitions(const IndexEntry& block,
                                 const std::function<void(const Definition&)>& apply) {
  try {
    if (!file_.read(block, content_)) throw Error("damaged block");
    for (const Definition& definition : hvt::decode_definitions(content_)) {
      // Only the catalog may add ids, so that every pass over the file agrees on them.
      const bool is_state = std::holds_alternative<ThreadInfo>(definition) ||
                            std::holds_alternative<SourceStatus>(definition) ||
                            std::holds_alternative<ClockKnot>(definition);
      if (is_state == (block.header.type == BlockType::kCatalog)) throw Error("misplaced definition");
      apply(definition);
    }
  } catch (const Error&) {
    damaged_.insert(block.offset);
  }
}

void TraceFile::read_stacks() {
  if (stacks_) return;
  stacks_ = std::make_shared<hvt::StackReader>();
  for (const IndexEntry& block : file_.blocks()) {
    if (block.header.type != BlockType::kStacks) continue;
    try {
      if (!file_.read(block, content_)) throw Error("damaged block");
      stacks_->add(content_);
    } catch (const Error&) {
      damaged_.insert(block.offset);
    }
  }
}

bool TraceFile::read_events(const IndexEntry& block, hvt::DecodedBlock& out) {
  if (file_.read(block, content_) && hvt::decode_columns(block.header, content_, catalog_, out)) {
    stacks_->restore(catalog_, out.events);
    return true;
  }
  damaged_.insert(block.offset);
  return false;
}

Window TraceFile::window(std::optional<Nanos> from, std::optional<Nanos> to) const {
  const auto on_clock = [&](Nanos since_start) {
    return std::clamp(catalog_.trace().start + std::clamp(since_start, -kNever, kNever), -kNever, kNever);
  };
  return {from ? on_clock(*from) : -kNever, to ? on_clock(*to) : kNever};
}

std::function<bool()> TraceFile::start_replay(Sink& sink, const Window& window) {
  return [replay = std::make_shared<Replay>(*this, sink, window)] { return replay->step(); };
}

void TraceFile::replay(Sink& sink, const Window& window) {
  for (Replay replay(*this, sink, window); replay.step();) {
  }
}

void TraceFile::replay_blocks(BlockSink& sink, const Window& window) {
  for (Replay replay(*this, sink, window, &sink); replay.step();) {
  }
}

void TraceFile::verify() {
  for (const IndexEntry& block : file_.blocks()) {
    if (!file_.intact(block)) damaged_.insert(block.offset);
  }
}

Nanos TraceFile::last_time() const {
  Nanos last = catalog_.trace().start;
  for (const IndexEntry& block : file_.blocks()) {
    if (block.header.records > 0) last = std::max(last, std::min(Nanos{block.header.last}, kNever));
  }
  return last;
}

}  // namespace hvtrace

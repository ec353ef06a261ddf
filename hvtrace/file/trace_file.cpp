#include "file/trace_file.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/pool.hpp"
#include "file/column_decoder.hpp"
#include "file/definition_codec.hpp"
#include "file/open_state.hpp"
#include "file/side_blocks.hpp"
#include "record/batch_builder.hpp"

namespace hvtrace {

using hvt::BlockType;
using hvt::IndexEntry;

namespace {

// With their payloads, this many stay in the second-level cache from the decoder to the last sink.
constexpr size_t kPieceRecords = 2048;

}  // namespace

// One pass over the file.
class TraceFile::Replay {
 public:
  Replay(TraceFile& trace, Sink& sink, const Window& window, BlockSink* copier = nullptr)
      : trace_(trace),
        out_(sink),
        copier_(copier),
        window_(window),
        side_(side_blocks(), [this](const IndexEntry& block, hvt::DecodedBlock& memory, bool again) {
          const std::span<const Event> events = trace_.events_for(window_, block, memory);
          if (!again) note_context(events, false);
          return in_window(events);
        }) {
    trace_.read_stacks();
    // A copied block would lack the stacks that its samples refer to.
    if (!trace_.stacks_->empty()) copier_ = nullptr;
  }

  bool step() {
    if (!std::exchange(started_, true)) {
      out_.expect_definitions(trace_.catalog_definitions_);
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
    } else if (side_.has_before(Nanos::max())) {
      weave_side();
    } else {
      send_context();
      out_.send();
      // In one batch, since each batch would copy the table of all ledgers.
      out_.expect_definitions(catalog_.sources().size());
      for (const SourceInfo& source : catalog_.sources()) out_.stage(trace_.catalog_.status(source.id));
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
  const std::vector<IndexEntry>& blocks() const { return trace_.file_.blocks(); }
  bool touches_window(const IndexEntry& block) const {
    return Nanos{block.header.last} >= window_.from && Nanos{block.header.first} <= window_.to;
  }
  std::vector<const IndexEntry*> side_blocks() const {
    std::vector<const IndexEntry*> found;
    for (const IndexEntry& block : blocks()) {
      if (block.header.type == BlockType::kSideEvents && touches_window(block)) found.push_back(&block);
    }
    return found;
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
    } else if (type == BlockType::kEvents && window_.with_context && !builds_context) {
      // It lies before the checkpoint, so only its spans can reach the window.
      if (touches_window(block)) note_context(trace_.events_for(window_, block, fresh_piece()), false);
    } else if (type == BlockType::kEvents && (builds_context || touches_window(block)) &&
               believed(block, trace_.file_.read(block, content_))) {
      decoder_.emplace(block.header, content_, catalog_);
      decoding_ = &block;
      trace_.records_decoded_ += block.header.records;
    }
  }

  // Decodes the next part of the block of events that take() opened.
  void take_piece() {
    const bool in_order = decoder_->next(fresh_piece(), kPieceRecords) &&
                          (decoded_->events.empty() || decoded_->events.front().time >= ordered_until_);
    if (believed(*decoding_, in_order) && !decoded_->events.empty()) {
      ordered_until_ = decoded_->events.back().time;
      trace_.stacks_->restore(catalog_, decoded_->events);
      note_context(decoded_->events, true);
      unsent_ = in_window(decoded_->events);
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
    if (!inside_window_ || side_.has_before(last)) return false;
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

  std::span<const Event> before_window(std::span<const Event> events) const {
    const auto early = [&](const Event& event) { return event.time < window_.from; };
    return {events.begin(), std::partition_point(events.begin(), events.end(), early)};
  }

  std::span<const Event> in_window(std::span<const Event> events) const {
    const auto in_time = [&](const Event& event) { return event.time <= window_.to; };
    events = events.subspan(before_window(events).size());
    return {events.begin(), std::partition_point(events.begin(), events.end(), in_time)};
  }

  // Notes what those before the window leave open.
  void note_context(std::span<const Event> events, bool track_slices) {
    if (!window_.with_context) return;
    events = before_window(events);
    if (track_slices) open_.update(events);
    for (const Event& event : events) {
      const bool span = catalog_.schema(event.schema).kind == EventKind::kSpan;
      if (!span || event.time + event.duration() <= window_.from) continue;
      if (!window_.linked_spans_only || hvt::is_linked_span(catalog_, event)) running_spans_.push(event);
    }
  }

  // Writes about a piece of the side events before `limit`. Returns how many.
  size_t weave_side(Nanos limit = Nanos::max()) {
    size_t count = 0;
    for (std::span<const Event> taken; count < kPieceRecords && !(taken = side_.take_before(limit)).empty();
         count += taken.size()) {
      send_context();
      out_.write(taken);
    }
    return count;
  }

  void weave() {
    if (!side_.has_before(unsent_.back().time)) {
      send_context();
      out_.share(std::exchange(unsent_, {}), {decoded_, trace_.stacks_},
                 decoded_->events.capacity() * sizeof(Event) + decoded_->words.capacity() * sizeof(Word));
      return;
    }
    // Ordered events go before side events of the same time.
    for (size_t woven = 0; !unsent_.empty() && (woven += weave_side(unsent_.front().time)) < kPieceRecords;) {
      const auto later = std::ranges::upper_bound(unsent_, side_.earliest(), {}, &Event::time);
      send_context();
      out_.write({unsent_.begin(), later});
      unsent_ = {later, unsent_.end()};
    }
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
  std::string content_;  // Of that block.
  std::optional<hvt::ColumnDecoder> decoder_;
  Pool<hvt::DecodedBlock> spare_blocks_{4};
  std::shared_ptr<hvt::DecodedBlock> decoded_;
  std::span<const Event> unsent_;  // Of decoded_.
  hvt::SideBlocks side_;
};

TraceFile::TraceFile(std::string path) : file_(std::move(path)) {
  for (const BlockType type : {BlockType::kCatalog, BlockType::kLedger}) {
    for (const IndexEntry& block : file_.blocks()) {
      if (block.header.type != type) continue;
      read_definitions(block, [&](const Definition& one) {
        catalog_.apply(one);
        catalog_definitions_ += type == BlockType::kCatalog ? 1U : 0U;
      });
    }
  }
}

// If `apply` throws Error, the rest of the block is left out as damaged.
void TraceFile::read_definitions(const IndexEntry& block,
                                 const std::function<void(const Definition&)>& apply) {
  try {
    if (!file_.read(block, content_)) throw Error("damaged block");
    hvt::decode_definitions(content_, [&](const Definition& definition) {
      // Only the catalog may add ids, so that every pass over the file agrees on them.
      const bool is_state = std::holds_alternative<ThreadInfo>(definition) ||
                            std::holds_alternative<SourceStatus>(definition) ||
                            std::holds_alternative<ClockKnot>(definition);
      if (is_state == (block.header.type == BlockType::kCatalog)) throw Error("misplaced definition");
      apply(definition);
    });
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
  records_decoded_ += block.header.records;
  if (file_.read(block, content_) && hvt::decode_columns(block.header, content_, catalog_, out)) {
    stacks_->restore(catalog_, out.events);
    return true;
  }
  damaged_.insert(block.offset);
  return false;
}

// Those of the block's events that matter to the window, and perhaps others. None if the block is damaged.
std::span<const Event> TraceFile::events_for(const Window& window, const IndexEntry& block,
                                             hvt::DecodedBlock& memory) {
  if (const auto known = long_spans_.enough_for(block, window)) return *known;
  if (!read_events(block, memory)) return {};
  if (window.with_context && Nanos{block.header.first} < window.from)
    long_spans_.learn(catalog_, block, memory.events);
  return memory.events;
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

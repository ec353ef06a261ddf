#include "query/slice_output.hpp"

namespace hvtrace::query {
namespace {

// That of a reserved place, and of a hidden schema.
constexpr SchemaId kNoSchema{UINT32_MAX};

// The ledger of a file that was cut short can be behind its records.
uint64_t changed_by(uint64_t count, int64_t change) {
  return change >= 0 ? count + static_cast<uint64_t>(change)
                     : count - std::min(count, static_cast<uint64_t>(-change));
}

}  // namespace

SchemaId SliceOutput::define(const Schema& schema) {
  for (auto [known, end] = added_.equal_range(schema.name); known != end; ++known) {
    if (out_.catalog().schema(known->second) == schema) return known->second;
  }
  const SchemaId id{static_cast<uint32_t>(out_.catalog().schemas().size())};
  out_.define(SchemaInfo{id, schema});
  added_.emplace(schema.name, id);
  return id;
}

// Schemas only add, so they may go ahead of the batches that are held.
void SliceOutput::begin_batch(const SharedBatch& batch, const std::function<bool(const Schema&)>& hides) {
  const bool in_turn = held_.empty();
  current_ = held_.emplace_back(std::make_shared<Held>(Held{batch, in_turn})).get();
  current_->events.reserve(batch->events.size());
  for (const Definition& definition : batch->definitions) {
    if (const auto* added = std::get_if<SchemaInfo>(&definition)) {
      const SchemaId id{static_cast<uint32_t>(out_.catalog().schemas().size())};
      ids_.push_back(hides(added->schema) ? kNoSchema : id);
      if (ids_.back() != kNoSchema) out_.define(SchemaInfo{id, added->schema});
    } else if (in_turn) {
      pass_definition(definition);
    }
  }
}

void SliceOutput::pass_definition(const Definition& definition) {
  if (const auto* source = std::get_if<SourceInfo>(&definition)) {
    accounts_.resize(std::max<size_t>(accounts_.size(), raw(source->id) + size_t{1}));
    accounts_[raw(source->id)] = {{source->id}};
  }
  if (const auto* status = std::get_if<SourceStatus>(&definition)) {
    accounts_[raw(status->source)].status = *status;
    send_status(accounts_[raw(status->source)]);
  } else if (!std::holds_alternative<SchemaInfo>(definition)) {
    out_.define(definition);
  }
}

void SliceOutput::send_status(Account& account) {
  SourceStatus status = account.status;
  Ledger& ledger = status.ledger;
  const Change& change = account.sent = account.change;
  const uint64_t before = ledger.written + ledger.filtered;
  ledger.written = changed_by(ledger.written, change.written);
  ledger.filtered = changed_by(ledger.filtered, change.filtered);
  ledger.produced += ledger.written + ledger.filtered - before;
  ledger.late = changed_by(ledger.late, change.late);
  ledger.deferred = changed_by(ledger.deferred, change.deferred);
  out_.define(status);
}

SliceOutput::Change& SliceOutput::book(Held& held, const Event& event, int64_t records) {
  Change& change = held.changes[held.from->catalog.lane(event.lane).source];
  change.written += records;
  change.late += event.route == Route::kLate ? records : 0;
  change.deferred += event.route == Route::kDeferred ? records : 0;
  return change;
}

void SliceOutput::drop(const Event& event, bool served) {
  book(*current_, event, -1).filtered += served ? 0 : 1;
}

void SliceOutput::put(Held& held, size_t index, Event event, std::span<const Value> values) {
  const size_t start = held.words.size();
  append_payload(held.words, values);
  event.payload_words = static_cast<uint16_t>(held.words.size() - start);
  held.events[index] = event;
  held.own.emplace_back(index, start);
  book(held, event, 1);
}

void SliceOutput::add(const Event& event, std::span<const Value> values) {
  if (side_) {
    current_->side.push(event, values);
    book(*current_, event, 1);
  } else {
    current_->events.emplace_back();
    put(*current_, current_->events.size() - 1, event, values);
  }
}

SliceOutput::Place SliceOutput::reserve() {
  if (side_) return {};
  current_->events.emplace_back().schema = kNoSchema;
  ++current_->reserved;
  ++current_->open;
  return {released_ + held_.size() - 1, current_->events.size() - 1};
}

SliceOutput::Held* SliceOutput::holder_of(const Place& place) {
  return place.batch >= released_ && place.batch - released_ < held_.size()
             ? held_[place.batch - released_].get()
             : nullptr;
}

void SliceOutput::fill(const Place& place, Event event, std::span<const Value> values) {
  if (Held* held = holder_of(place)) {
    --held->open;
    return put(*held, place.index, event, values);
  }
  if (event.route == Route::kOrdered) event.route = Route::kDeferred;
  current_->side.push(event, values);
  book(*current_, event, 1);
}

void SliceOutput::give_up(const Place& place) {
  if (Held* held = holder_of(place)) --held->open;
}

void SliceOutput::end_batch() {
  current_->bytes = current_->from->bytes() + current_->events.capacity() * sizeof(Event) +
                    (current_->words.capacity() + current_->side.words()) * sizeof(Word);
  held_bytes_ += current_->bytes;
  current_ = nullptr;
  while (!held_.empty() && (held_.front()->open == 0 || held_bytes_ > hold_bytes_)) release();
}

void SliceOutput::release() {
  const std::shared_ptr<Held> held = std::move(held_.front());
  held_.pop_front();
  ++released_;
  held_bytes_ -= held->bytes;
  for (const Definition& definition : held->from->definitions) {
    if (!held->defined) pass_definition(definition);
  }
  for (const auto& [source, change] : held->changes) {
    Change& sum = accounts_[raw(source)].change;
    sum = {sum.written + change.written, sum.filtered + change.filtered, sum.late + change.late,
           sum.deferred + change.deferred};
  }
  for (const auto& [index, start] : held->own) held->events[index].payload = held->words.data() + start;
  if (held->reserved > 0)
    std::erase_if(held->events, [](const Event& event) { return event.schema == kNoSchema; });
  out_.write_side(held->side.events());
  out_.share(held->events, {held}, held->bytes, held->from->horizon);
}

void SliceOutput::finish() {
  while (!held_.empty()) release();
  for (Account& account : accounts_) {
    if (account.change != account.sent) send_status(account);
  }
  out_.finish();
}

}  // namespace hvtrace::query

#include "engine/interleaver.hpp"

#include <algorithm>

namespace hvtrace {
namespace {

// What follows an input's last event.
constexpr Event kExhausted{Nanos::max()};
// With many inputs the processor does not see that each is read in order.
constexpr size_t kPrefetchBytes = 3 * sizeof(Event);

}  // namespace

void Interleaver::load_piece(Input& input) const {
  const std::span<const Event> piece =
      input.next_piece == input.end_piece ? std::span(&kExhausted, 1) : pieces_[input.next_piece++].events;
  input.next = piece.data();
  input.end = piece.data() + piece.size();
}

inline void Interleaver::step(Input& input) const {
  input.head = input.next;
  if (++input.next == input.end) [[unlikely]]
    load_piece(input);
}

void Interleaver::send(std::shared_ptr<EventArray> array, size_t count, BatchBuilder& out) {
  std::span<const Event> events(array->data(), count);
  for (; !unreached_.empty() && unreached_.back()->events.front().time <= events.back().time;
       unreached_.pop_back())
    reached_.push_back(unreached_.back());
  std::erase_if(reached_,
                [&](const Piece* piece) { return piece->events.back().time < events.front().time; });
  std::vector<Owner> owners;
  owners.reserve(reached_.size() + 1);
  for (const Piece* piece : reached_) owners.push_back(piece->payloads);
  size_t bytes = unsent_bytes_ * count / unsent_events_;
  unsent_bytes_ -= bytes;
  unsent_events_ -= count;
  if (count < kBatchEvents / 4) {
    // A quiet stream would otherwise keep a whole array alive for a few events.
    const auto few = std::make_shared<const std::vector<Event>>(events.begin(), events.end());
    events = *few;
    bytes += events.size_bytes();
    owners.push_back(few);
  } else {
    bytes += sizeof(EventArray);
    owners.push_back(std::move(array));
  }
  out.share(events, std::move(owners), bytes);
}

// One input needs no merging, so its large pieces are sent where they lie.
void Interleaver::send_only_input(BatchBuilder& out) {
  for (const Piece& piece : pieces_) {
    if (piece.events.size() >= kBatchEvents / 16) {
      out.share(piece.events, {piece.array, piece.payloads}, piece.bytes + piece.events.size_bytes());
    } else {
      out.write(piece.events);
    }
  }
  out.send();
  inputs_.clear();
}

// Takes all events whose distance from `base` fits in a key.
void Interleaver::drain_from(Nanos base, BatchBuilder& out) {
  const size_t leaves = std::bit_ceil(inputs_.size());
  const int input_bits = std::countr_zero(leaves);
  const uint64_t reach = uint64_t{1} << (61 - input_bits);
  const uint64_t out_of_reach = reach << input_bits;
  const auto key_of = [=](const Event* event, size_t index) {
    return std::min(raw(as_ticks(event->time)) - raw(as_ticks(base)), reach) << input_bits | index;
  };

  // Winners go up from the leaves, then each node keeps its loser instead.
  tree_.assign(2 * leaves, out_of_reach);
  uint64_t* const tree = tree_.data();
  Input* const inputs = inputs_.data();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    tree[leaves + i] = key_of(inputs[i].head, i);
    inputs[i].next_key = key_of(inputs[i].next, i);
  }
  for (size_t node = leaves - 1; node > 0; --node) tree[node] = std::min(tree[2 * node], tree[2 * node + 1]);
  uint64_t winner = tree[1];
  for (size_t node = 1; node < leaves; ++node) tree[node] = std::max(tree[2 * node], tree[2 * node + 1]);

  while (winner < out_of_reach) {
    std::shared_ptr<EventArray> array = take_event_array();
    Event* const batch = array->data();
    Event* next = batch;
    for (; next != batch + kBatchEvents && winner < out_of_reach; ++next) {
      const size_t index = winner & (leaves - 1);
      Input& input = inputs[index];
      winner = input.next_key;
      for (size_t node = (leaves + index) / 2; node > 0; node /= 2) {
        const uint64_t other = tree[node];
        const uint64_t smaller = std::min(other, winner);
        tree[node] = other ^ winner ^ smaller;
        winner = smaller;
      }
      *next = *input.head;
      step(input);
      input.next_key = key_of(input.next, index);
      __builtin_prefetch(reinterpret_cast<const char*>(input.next) + kPrefetchBytes);
    }
    send(std::move(array), static_cast<size_t>(next - batch), out);
  }
}

void Interleaver::drain(BatchBuilder& out) {
  std::erase_if(inputs_, [](const Input& input) { return input.next_piece == input.end_piece; });
  if (inputs_.size() == 1) send_only_input(out);
  unsent_events_ = unsent_bytes_ = 0;
  for (const Piece& piece : pieces_) {
    unreached_.push_back(&piece);
    unsent_events_ += piece.events.size();
    unsent_bytes_ += piece.bytes;
  }
  std::sort(unreached_.begin(), unreached_.end(),
            [](const Piece* a, const Piece* b) { return a->events.front().time > b->events.front().time; });
  for (Input& input : inputs_) {
    load_piece(input);
    step(input);
  }
  while (!inputs_.empty()) {
    Nanos base = Nanos::max();
    for (const Input& input : inputs_) base = std::min(base, input.head->time);
    drain_from(base, out);
    std::erase_if(inputs_, [](const Input& input) { return input.head == &kExhausted; });
  }
  pieces_.clear();
  unreached_.clear();
  reached_.clear();
}

}  // namespace hvtrace

#include "engine/interleaver.hpp"

#include <algorithm>

namespace hvtrace {
namespace {

// 20 KiB: a batch stays in the first-level cache, and the virtual call costs nothing a record.
constexpr size_t kBatchEvents = 512;
// What follows an input's last event.
constexpr Event kExhausted{Nanos::max()};
// With many inputs the processor does not see that each is read in order.
constexpr size_t kPrefetchBytes = 3 * sizeof(Event);

}  // namespace

void Interleaver::load_piece(Input& input) const {
  const std::span<const Event> piece =
      input.next_piece == input.end_piece ? std::span(&kExhausted, 1) : pieces_[input.next_piece++];
  input.next = piece.data();
  input.end = piece.data() + piece.size();
}

inline void Interleaver::step(Input& input) const {
  input.head = input.next;
  if (++input.next == input.end) [[unlikely]]
    load_piece(input);
}

// Takes all events whose distance from `base` fits in a key.
void Interleaver::drain_from(Nanos base, Sink& sink) {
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

  batch_.resize(kBatchEvents);
  Event* const batch = batch_.data();
  while (winner < out_of_reach) {
    Event* out = batch;
    for (; out != batch + kBatchEvents && winner < out_of_reach; ++out) {
      const size_t index = winner & (leaves - 1);
      Input& input = inputs[index];
      winner = input.next_key;
      for (size_t node = (leaves + index) / 2; node > 0; node /= 2) {
        const uint64_t other = tree[node];
        const uint64_t smaller = std::min(other, winner);
        tree[node] = other ^ winner ^ smaller;
        winner = smaller;
      }
      *out = *input.head;
      step(input);
      input.next_key = key_of(input.next, index);
      __builtin_prefetch(reinterpret_cast<const char*>(input.next) + kPrefetchBytes);
    }
    sink.write({batch, out});
  }
}

void Interleaver::drain(Sink& sink) {
  std::erase_if(inputs_, [](const Input& input) { return input.next_piece == input.end_piece; });
  if (inputs_.size() == 1) {
    inputs_.clear();
    for (const std::span<const Event> piece : pieces_) {
      for (size_t start = 0; start < piece.size(); start += kBatchEvents)
        sink.write(piece.subspan(start, std::min(kBatchEvents, piece.size() - start)));
    }
  }
  for (Input& input : inputs_) {
    load_piece(input);
    step(input);
  }
  while (!inputs_.empty()) {
    Nanos base = Nanos::max();
    for (const Input& input : inputs_) base = std::min(base, input.head->time);
    drain_from(base, sink);
    std::erase_if(inputs_, [](const Input& input) { return input.head == &kExhausted; });
  }
  pieces_.clear();
}

}  // namespace hvtrace

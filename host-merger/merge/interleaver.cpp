#include "merge/interleaver.hpp"

#include <algorithm>

namespace hvtrace {
namespace {

// 20 KiB: a batch stays in the first-level cache, and the virtual call costs nothing a record.
constexpr size_t kBatchEvents = 512;
constexpr uint64_t kExhausted = UINT64_MAX;

}  // namespace

void Interleaver::load_piece(Input& input) const {
  if (input.next_piece == input.end_piece) {
    input.next = input.end = nullptr;
    return;
  }
  const std::span<const Event> piece = pieces_[input.next_piece++];
  input.next = piece.data();
  input.end = piece.data() + piece.size();
}

// Takes all events whose distance from `base` fits in a key.
void Interleaver::drain_from(Nanos base, Sink& sink) {
  const size_t leaves = std::bit_ceil(inputs_.size());
  const int input_bits = std::countr_zero(leaves);
  const uint64_t reach = uint64_t{1} << (63 - input_bits);
  const auto key_of = [&](size_t index) {
    const Event* event = inputs_[index].next;
    const uint64_t distance = event == nullptr ? reach : static_cast<uint64_t>((event->time - base).count());
    return distance < reach ? distance << input_bits | index : kExhausted;
  };

  // Winners go up from the leaves, then each node keeps its loser instead.
  tree_.assign(2 * leaves, kExhausted);
  uint64_t* const tree = tree_.data();
  for (size_t i = 0; i < inputs_.size(); ++i) tree[leaves + i] = key_of(i);
  for (size_t node = leaves - 1; node > 0; --node) tree[node] = std::min(tree[2 * node], tree[2 * node + 1]);
  uint64_t winner = tree[1];
  for (size_t node = 1; node < leaves; ++node) tree[node] = std::max(tree[2 * node], tree[2 * node + 1]);

  batch_.resize(kBatchEvents);
  while (winner != kExhausted) {
    size_t filled = 0;
    for (; filled < kBatchEvents && winner != kExhausted; ++filled) {
      const size_t index = winner & (leaves - 1);
      Input& input = inputs_[index];
      batch_[filled] = *input.next;
      if (++input.next == input.end) load_piece(input);
      winner = key_of(index);
      for (size_t node = (leaves + index) / 2; node > 0; node /= 2) {
        const uint64_t other = tree[node];
        const uint64_t smaller = std::min(other, winner);
        tree[node] = other ^ winner ^ smaller;
        winner = smaller;
      }
    }
    sink.write({batch_.data(), filled});
  }
}

void Interleaver::drain(Sink& sink) {
  for (Input& input : inputs_) load_piece(input);
  while (true) {
    std::erase_if(inputs_, [](const Input& input) { return input.next == nullptr; });
    if (inputs_.empty()) break;
    Nanos base = Nanos::max();
    for (const Input& input : inputs_) base = std::min(base, input.next->time);
    drain_from(base, sink);
  }
  pieces_.clear();
}

}  // namespace hvtrace

// An event with its own copy of the payload.
#pragma once

#include <vector>

#include "record/event.hpp"

namespace hvtrace {

class OwnedEvent {
 public:
  // Reuses the memory of the event that it held before.
  void assign(const Event& event) {
    event_ = event;
    if (words_.size() < event.payload_words) words_.resize(event.payload_words);
    for (size_t i = 0; i < event.payload_words; ++i) words_[i] = event.payload[i];
  }

  Nanos time() const { return event_.time; }
  size_t heap_bytes() const { return words_.empty() ? 0 : (words_.capacity() + 3) * sizeof(Word); }

  // Valid until the next assign().
  Event get() const {
    Event event = event_;
    event.payload = words_.data();
    return event;
  }

 private:
  Event event_{};
  std::vector<Word> words_;
};

}  // namespace hvtrace

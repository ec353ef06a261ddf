#include "service/keeper_notes.hpp"

#include <algorithm>

#include "service/control.hpp"

namespace hvtrace::service {

void KeeperNotes::add(const std::string& text) {
  // The count takes a place, and so may the session's error.
  if (notes_.size() >= kMaxNotesInAnswer - 2) {
    const auto plain = std::find_if(notes_.begin(), notes_.end(),
                                    [](const std::string& note) { return !note.starts_with("warning: "); });
    notes_.erase(plain == notes_.end() ? notes_.begin() : plain);
    ++left_out_;
  }
  notes_.push_back(text.substr(0, kMaxNoteBytes));
}

std::vector<std::string> KeeperNotes::take() {
  if (const size_t count = std::exchange(left_out_, 0); count > 0)
    notes_.insert(notes_.begin(), "earlier notes that are left out: " + std::to_string(count));
  return std::exchange(notes_, {});
}

}  // namespace hvtrace::service

// Lets tasks use something one at a time.
#pragma once

#include "base/event_loop.hpp"

namespace hvtrace {

class Turns {
 public:
  // The turn ends when this is destroyed.
  using Turn = std::shared_ptr<const void>;

  explicit Turns(EventLoop& loop) : loop_(loop) {}

  // Urgent tasks go first. Otherwise turns are given in the order asked for.
  Task<Turn> take(bool urgent = true) {
    const auto in_line = urgent ? urgent_ : nullptr;
    co_await loop_.until([&] { return turn_.use_count() == 1 && (urgent || urgent_.use_count() == 1); });
    co_return turn_;
  }

 private:
  EventLoop& loop_;
  // A task holds a copy of the first during its turn, and an urgent one a copy of the second while it waits.
  Turn turn_ = std::make_shared<char>();
  Turn urgent_ = std::make_shared<char>();
};

}  // namespace hvtrace

// Asks a guest's agent what it is and what it can record, without starting a recording.
#pragma once

#include "base/error.hpp"
#include "machines/inventory.hpp"
#include "vm/vm.hpp"

namespace hvtrace {

class AgentQuery final : private AgentLink::Listener {
 public:
  // Runs the loop. With a `file`, it asks for that file's static probes. Throws Error if no agent answers.
  AgentQuery(EventLoop& loop, Vm& vm, std::string file = {})
      : file_(std::move(file)),
        link_(
            loop, [&vm] { return vm.dial(); }, *this, wire::Hello{}.most_programs) {
    loop.run_until([&] { return inventory.complete || !link_.problem().empty(); }, kPatience);
    if (!inventory.complete) throw Error(vm.no_answer(link_));
  }

  wire::Greeting greeting;
  Inventory inventory;

 private:
  static constexpr Nanos kPatience = 5s;

  void on_greeting(const wire::Greeting& answer, bool /*resumed*/) override {
    greeting = answer;
    link_.send(wire::List{file_});
  }
  void on_report(wire::Report& report, Nanos /*arrival*/) override { inventory.take(report); }
  void on_broken(Ending /*ending*/, const std::string& /*cause*/) override {}

  std::string file_;
  AgentLink link_;
};

}  // namespace hvtrace

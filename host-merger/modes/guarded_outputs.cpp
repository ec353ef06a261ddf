#include "modes/guarded_outputs.hpp"

#include "base/error.hpp"
#include "base/output_file.hpp"

namespace hvtrace {

GuardedOutputs::GuardedOutputs(const std::vector<std::string>& paths)
    : paths_(paths), outputs_(paths), healthy_(paths.size(), true) {}

template <class Call>
void GuardedOutputs::each(Call call) {
  for (size_t i = 0; i < paths_.size(); ++i) {
    std::string problem;
    try {
      if (healthy_[i]) call(outputs_.sink(i));
      continue;
    } catch (const Error& error) {
      problem = error.what();
    } catch (const OutputFile::ReaderGone&) {
      problem = "cannot write '" + paths_[i] + "': its reader has gone";
    }
    healthy_[i] = false;
    if (failure_.empty()) failure_ = problem;
  }
}

void GuardedOutputs::define(const Definition& definition) {
  catalog_.apply(definition);
  if (const auto* named = std::get_if<ThreadInfo>(&definition); named != nullptr && named->thread.withdrawn())
    return;
  each([&](Sink& sink) { sink.define(definition); });
}

void GuardedOutputs::write(std::span<const Event> events) {
  each([&](Sink& sink) { sink.write(events); });
}

void GuardedOutputs::write_side(std::span<const Event> events) {
  each([&](Sink& sink) { sink.write_side(events); });
}

void GuardedOutputs::flush() {
  each([](Sink& sink) { sink.flush(); });
}

void GuardedOutputs::finish() {
  each([](Sink& sink) { sink.finish(); });
}

}  // namespace hvtrace

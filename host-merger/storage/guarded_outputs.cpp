#include "storage/guarded_outputs.hpp"

#include "base/caller_rights.hpp"
#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "file/seal.hpp"

namespace hvtrace {

GuardedOutputs::GuardedOutputs(const std::vector<std::string>& paths, OldOutput old)
    : paths_(paths), outputs_(paths, old), healthy_(paths.size(), true) {}

template <class Call>
void GuardedOutputs::each(Call call) {
  for (size_t i = 0; i < paths_.size(); ++i) {
    std::string problem;
    try {
      if (healthy_[i]) call(outputs_[i].sink());
      continue;
    } catch (const Error& error) {
      problem = error.what();
    } catch (const OutputFile::ReaderGone&) {
      problem = "cannot write '" + paths_[i] + "': its reader has gone";
    }
    healthy_[i] = false;
    if (!failure_.empty()) continue;
    failure_ = problem;
    first_failed_ = i;
  }
}

uint64_t GuardedOutputs::size() {
  uint64_t bytes = 0;
  for (size_t i = 0; i < paths_.size(); ++i) bytes += outputs_[i].size();
  return bytes;
}

bool GuardedOutputs::has_reached(uint64_t bytes) {
  each([&](Sink& sink) { sink.catch_up_near(bytes); });
  return outputs_[0].size() >= bytes;
}

void GuardedOutputs::write(const SharedBatch& batch) {
  catalog_ = batch->catalog;
  each([&](Sink& sink) { sink.write(batch); });
}

void GuardedOutputs::flush() {
  each([](Sink& sink) { sink.flush(); });
}

void GuardedOutputs::seal_output(size_t output) {
  try {
    const CallerRights rights;
    const std::optional<Sealed> sealed = seal(content_path(output), catalog_);
    if (!sealed) return;
    // In place of the writer's own count, which was from before.
    if (output == first_failed_) failure_ = failure_.substr(0, failure_.rfind(" (the file holds"));
    failure_ += ". '" + paths_[output] + "' has the first " + format_count(sealed->kept) +
                " records, and counts " + format_count(sealed->lost) + " more as lost";
  } catch (const Error&) {
    // It is no regular file, or cannot be written at all. What it has can be read as a file cut short.
  }
}

void GuardedOutputs::finish() {
  each([](Sink& sink) { sink.finish(); });
  for (size_t i = 0; i < paths_.size(); ++i) {
    if (!healthy_[i] && paths_[i].ends_with(".hvt")) seal_output(i);
    try {
      outputs_[i].close();
    } catch (const Error& error) {
      healthy_[i] = false;
      losses_ = joined_problems(losses_, error.what());
    }
  }
}

std::string joined_problems(const std::string& first, const std::string& second) {
  return first + (first.empty() || second.empty() ? "" : ". ") + second;
}

}  // namespace hvtrace

#include "storage/guarded_outputs.hpp"

#include <sys/stat.h>

#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "file/seal.hpp"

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
    if (!failure_.empty()) continue;
    failure_ = problem;
    first_failed_ = i;
  }
}

bool GuardedOutputs::has_reached(uint64_t bytes) {
  each([&](Sink& sink) { sink.catch_up_near(bytes); });
  struct stat info {};
  return ::stat(paths_.front().c_str(), &info) == 0 && static_cast<uint64_t>(info.st_size) >= bytes;
}

void GuardedOutputs::write(const SharedBatch& batch) {
  catalog_ = batch->catalog;
  each([&](Sink& sink) { sink.write(batch); });
}

void GuardedOutputs::flush() {
  each([](Sink& sink) { sink.flush(); });
}

void GuardedOutputs::finish() {
  each([](Sink& sink) { sink.finish(); });
  for (size_t i = 0; i < paths_.size(); ++i) {
    if (healthy_[i] || !paths_[i].ends_with(".hvt")) continue;
    try {
      const std::optional<Sealed> sealed = seal(paths_[i], catalog_);
      if (!sealed) continue;
      // In place of the writer's own count, which was from before.
      if (i == first_failed_) failure_ = failure_.substr(0, failure_.rfind(" (the file holds"));
      failure_ += ". '" + paths_[i] + "' has the first " + format_count(sealed->kept) +
                  " records, and counts " + format_count(sealed->lost) + " more as lost";
    } catch (const Error&) {
      // It is no regular file, or cannot be written at all. What it has can be read as a file cut short.
    }
  }
}

}  // namespace hvtrace

#include "storage/snapshots.hpp"

#include <filesystem>

#include "analysis/why_page.hpp"
#include "base/child.hpp"
#include "base/command_line.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "export/outputs.hpp"
#include "file/trace_writer.hpp"
#include "storage/numbered_paths.hpp"
#include "why/print.hpp"

namespace hvtrace {
namespace {

constexpr Nanos kCommandPatience = 1min;
constexpr size_t kMostWaitingCommands = 100;
constexpr size_t kShownErrorBytes = 300;

bool has_ended(const auto& job, bool wait) {
  return job.valid() && (wait || job.wait_for(0s) == std::future_status::ready);
}

// The ring may have let go of the slice that fired the trigger, or --where may have left it out.
why::Explanation explain_match(TraceFile& file, const why::Question& question) {
  const why::Trace trace(file);
  try {
    return why::explain(trace, question);
  } catch (const Error&) {
    why::Explanation answer = why::explain(trace, {});
    answer.caveats.insert(answer.caveats.begin(),
                          "The snapshot does not have the slice that fired its trigger.");
    return answer;
  }
}

// Returns the paths of the JSON and the page.
std::vector<std::string> write_why(const Snapshot& snapshot, const std::vector<std::string>& paths,
                                   const why::Question& question) {
  const auto written =
      std::ranges::find_if(paths, [](const std::string& path) { return path.ends_with(".hvt"); });
  std::optional<TempFolder> scratch;
  const std::string trace = written != paths.end() ? *written : scratch.emplace() / "snapshot.hvt";
  if (scratch) {
    TraceWriter writer{OutputFile(trace)};
    snapshot.play(writer);
  }
  TraceFile file(trace);
  const why::Explanation answer = explain_match(file, question);
  const std::filesystem::path first(paths.front());
  std::vector<std::string> made;
  const auto save = [&](const char* extension, const std::string& text) {
    OutputFile out(made.emplace_back(std::filesystem::path(first).replace_extension(extension)));
    out.write(text);
    out.close();
  };
  save(".why.json", to_json(answer));
  save(".why.html", analysis::to_html(answer, first.filename().string()));
  return made;
}

std::string run_command(std::vector<std::string> command, const std::vector<std::string>& paths) {
  // No absolute path can pass for an option.
  for (const std::string& path : paths) command.push_back(std::filesystem::absolute(path));
  const std::string what = "--on-snapshot, for '" + paths.front() + "': ";
  try {
    const Finished ran = run_and_capture({.command = command, .account = sudo_caller()}, kCommandPatience);
    if (ran.status == 0) return {};
    if (ran.status == 128 + SIGKILL)
      return what + "'" + command.front() + "' was killed, or took more than " +
             format_duration(kCommandPatience);
    const std::string said = trimmed(ran.errors);
    return what + "'" + command.front() + "' failed with status " + std::to_string(ran.status) +
           (said.empty() ? "" : ": " + said.substr(said.size() - std::min(said.size(), kShownErrorBytes)));
  } catch (const Error& error) {
    return what + error.what();
  }
}

}  // namespace

Snapshots::Snapshots(std::vector<std::string> paths, const StorageConfig& config)
    : paths_(std::move(paths)), command_(config.on_snapshot), kept_(config.kept) {
  if (!command_.empty()) require_runnable(command_.front());
}

// A signal must not take the place of a trigger, whose snapshot is explained.
void Snapshots::request(Trigger::Match cause) {
  if (!wanted_ || cause.question) wanted_ = std::move(cause);
}

Snapshots::Written Snapshots::write(const Snapshot& snapshot, std::vector<std::string> paths, uint32_t number,
                                    const Trigger::Match& cause) {
  snapshot.play(open_first_free<Outputs>(paths, &number)->sink());
  Written written{paths, number};
  if (!cause.question) return written;
  try {
    for (std::string& path : write_why(snapshot, paths, *cause.question))
      written.paths.push_back(std::move(path));
  } catch (const Error& error) {
    written.warning = "'" + paths.front() + "' has no explanation: " + error.what();
  }
  return written;
}

void Snapshots::reap_snapshot() {
  try {
    const Written written = writing_.get();
    next_number_ = written.number + 1;
    inform("wrote " + written.paths.front() + ", on " + writing_for_);
    if (!written.warning.empty()) warn(written.warning);
    if (kept_) kept_->add(written.paths);
    if (!command_.empty()) for_command_.push_back(written.paths);
    if (kept_) kept_->trim(0, running_on_);
  } catch (const Error& error) {
    warn(std::string("no snapshot: ") + error.what());
  }
}

void Snapshots::advance_commands(bool wait) {
  if (has_ended(running_, wait)) {
    if (const std::string warning = running_.get(); !warning.empty()) warn(warning);
    running_on_.clear();
    if (kept_) kept_->trim();
  }
  while (!for_command_.empty() && (!running_.valid() || for_command_.size() > kMostWaitingCommands)) {
    const std::vector<std::string> paths = std::move(for_command_.front());
    for_command_.pop_front();
    if (running_.valid() || !last_written({paths.front()})) {
      warn("--on-snapshot was not run for '" + paths.front() +
           "', since it was still busy with earlier ones; make it quicker");
      continue;
    }
    running_on_ = paths.front();
    running_ = std::async(std::launch::async, run_command, command_, paths);
  }
}

void Snapshots::advance(FlightRecorder& ring, bool wait) {
  do {
    if (has_ended(writing_, wait)) reap_snapshot();
    if (wanted_ && !writing_.valid()) {
      writing_for_ = wanted_->text;
      writing_ = std::async(std::launch::async, write, ring.snapshot(), paths_, next_number_,
                            *std::exchange(wanted_, std::nullopt));
    }
    advance_commands(wait);
  } while (wait && (writing_.valid() || running_.valid()));
}

}  // namespace hvtrace

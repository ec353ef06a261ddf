#include "faults/judge.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "faults/own_counts.hpp"
#include "file/trace_file.hpp"
#include "record/markers.hpp"
#include "support/programs.hpp"

namespace hvtrace::test {
namespace {

class NumberReader final : public Consumer {
 public:
  explicit NumberReader(FileReading& reading) : reading_(reading) {}

  void consume(std::span<const Event> events) override {
    for (const Event& event : events) {
      reading_.in_order &= std::exchange(last_, event.time) <= event.time;
      if (is_marker(catalog().schema(event.schema))) continue;
      reading_.numbers[catalog().source_of(event.lane).pid].push_back(event.payload[1] * kWritingThreads +
                                                                      event.payload[0]);
    }
  }

 private:
  FileReading& reading_;
  Nanos last_ = -kNever;
};

Claim claim_of(const nlohmann::json& source) {
  Claim claim{.pid = Pid{source.at("pid").get<int32_t>()}};
  if (!source.at("produced").is_null()) claim.produced = source.at("produced").get<uint64_t>();
  claim.records = source.at("records");
  claim.evicted = source.at("evicted");
  for (const Fate& fate : kFates) claim.missing += source.at(std::string(fate.key)).get<uint64_t>();
  return claim;
}

// A writer is several sources if it has joined again. With none, it is said to have produced nothing.
Claim sum_of_claims(const FileReading& file, Pid pid) {
  Claim sum{.produced = 0};
  for (const Claim& claim : file.claims) {
    if (claim.pid != pid) continue;
    sum.pid = pid;
    sum.produced =
        sum.produced && claim.produced ? std::optional(*sum.produced + *claim.produced) : std::nullopt;
    sum.records += claim.records;
    sum.evicted += claim.evicted;
    sum.missing += claim.missing;
  }
  return sum;
}

std::vector<uint64_t> numbers_of(const FileReading& file, Pid pid) {
  const auto found = file.numbers.find(pid);
  return found == file.numbers.end() ? std::vector<uint64_t>{} : found->second;
}

class Judge {
 public:
  explicit Judge(const Evidence& evidence) : evidence_(evidence) {
    if (evidence.series.empty()) verdict.faults = "the recording left no file\n";
    for (const FileReading& file : evidence.snapshots) check_file(file, true);
    for (const FileReading& file : evidence.series) {
      // A rotation makes the next file before it finishes one.
      const bool at_the_end = &evidence.series.back() - &file < 2;
      check_file(file, at_the_end && evidence.excuses.keeper_killed);
    }
    if (!evidence.series.empty()) {
      for (const Truth& truth : evidence.truths) check_whole_recording(truth);
    }
  }

  Verdict verdict;

 private:
  void require(bool holds, const FileReading& file, const std::string& fault) {
    if (!holds) verdict.faults += file.name + ": " + fault + "\n";
  }
  void require(bool holds, const FileReading& file, const Truth& truth, const std::string& fault) {
    require(holds, file,
            "program " + std::to_string(&truth - evidence_.truths.data()) + " counted " +
                std::to_string(truth.at_least) + " to " + std::to_string(truth.at_most) + ", and " + fault);
  }

  void check_file(const FileReading& file, bool may_be_cut_short) {
    require(file.error.empty(), file, "it does not open: " + file.error);
    require(file.complete || may_be_cut_short, file, "it is cut short");
    require(file.in_order, file, "its records are out of order");
    for (const Claim& claim : file.claims) {
      const auto is_its_writer = [&](const Truth& truth) { return truth.pid == claim.pid; };
      require(std::any_of(evidence_.truths.begin(), evidence_.truths.end(), is_its_writer), file,
              "it has a source that is none of the programs");
    }
    for (const Truth& truth : evidence_.truths) check_claim(file, truth);
  }

  // What holds for every file, whenever it was made.
  void check_claim(const FileReading& file, const Truth& truth) {
    const Claim claim = sum_of_claims(file, truth.pid);
    const size_t found = numbers_of(file, truth.pid).size();
    require(claim.records == found, file, truth,
            "the ledger has " + std::to_string(claim.records) + " as written where the file has " +
                std::to_string(found));
    require(claim.records + claim.missing <= truth.at_most, file, truth,
            "the ledger accounts for " + std::to_string(claim.records + claim.missing));
    if (claim.pid == kNoPid || !claim.produced) return;
    require(*claim.produced == claim.records + claim.missing, file, truth, "the ledger does not balance");
    // Some of its records may have gone to an agent that never told of it. The file's total says so.
    const bool may_lack_some = truth.in_guest && evidence_.excuses.agent_lost && !file.total_is_known;
    require(*claim.produced >= truth.at_least || may_lack_some, file, truth,
            "the ledger says that it produced " + std::to_string(*claim.produced));
  }

  void check_whole_recording(const Truth& truth) {
    const FileReading& last = evidence_.series.back();
    std::vector<uint64_t> numbers;
    for (const FileReading& file : evidence_.series) {
      const std::vector<uint64_t> more = numbers_of(file, truth.pid);
      numbers.insert(numbers.end(), more.begin(), more.end());
    }
    std::sort(numbers.begin(), numbers.end());
    require(std::adjacent_find(numbers.begin(), numbers.end()) == numbers.end(), last, truth,
            "a record is there twice");

    const Claim claim = sum_of_claims(last, truth.pid);
    if (claim.produced && *claim.produced >= truth.at_least) {
      ++verdict.agreed;
      // What a program wrote well after the recording was told to end is outside its window, and evicted too.
      const uint64_t booked = claim.records + claim.evicted;
      const uint64_t after_the_end = *claim.produced - truth.at_least;
      require(numbers.size() <= booked && (evidence_.is_ring || booked - numbers.size() <= after_the_end),
              last, truth, "the earlier files do not have what it books as evicted");
      return;
    }
    ++verdict.unknown;
    const Excuses& excuses = evidence_.excuses;
    require(!last.total_is_known, last, truth, "the file claims to know its total without them");
    require(excuses.keeper_killed || excuses.service_killed || (truth.in_guest && excuses.agent_lost), last,
            truth, "the file does not know, though nothing was killed that would have told it");
  }

  const Evidence& evidence_;
};

}  // namespace

FileReading read_trace(const std::string& path) {
  FileReading reading{path.substr(path.rfind('/') + 1)};
  const Finished info = run_hvtrace({"info", "--json", path});
  if (info.status != 0) {
    reading.error = "status " + std::to_string(info.status) + ", " + info.errors;
    return reading;
  }
  const auto described = nlohmann::json::parse(info.output);
  reading.complete = described.at("complete");
  if (described.at("damaged_blocks") != 0) reading.error = "it has damaged blocks";
  for (const nlohmann::json& source : described.at("sources")) {
    // A VM's facts and a machine's quotas are sources too.
    if (!source.at("pid").is_null()) reading.claims.push_back(claim_of(source));
  }
  reading.total_is_known = run_hvtrace({"info", path}).output.find(" produced = ") != std::string::npos;
  NumberReader reader(reading);
  TraceFile(path).replay(reader);
  return reading;
}

Verdict judge(const Evidence& evidence) { return Judge(evidence).verdict; }

}  // namespace hvtrace::test

// Runs a program of known work for each GPU API, with and without hvtrace, and says whether the traces are
// right.
//   gpu-check [--no-timing] FOLDER
// The traces and logs go into FOLDER. It ends with 0 if at least one API was checked and none failed.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "check/judge.hpp"
#include "check/workload.hpp"

namespace hvtrace::check {
namespace {

namespace fs = std::filesystem;

constexpr int kRounds = 200;
constexpr int kTimedPairs = 7;
// The kernels are short, so this is a hard case.
constexpr double kMostGrowthPercent = 10;

struct Ran {
  int status = 0;
  std::string device;
  double nanoseconds = 0;
};

Ran run(const std::vector<std::string>& words, const fs::path& stem) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const std::string output = stem.string() + ".out";
  const std::string errors = stem.string() + ".log";
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                     0644);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, errors.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                     0644);
  pid_t child = 0;
  const int failure = ::posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  if (failure != 0 || ::waitpid(child, &status, 0) != child)
    throw std::runtime_error("cannot run " + words[0]);
  Ran ran{WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status)};
  std::ifstream printed(output);
  std::getline(printed, ran.device) >> ran.nanoseconds;
  return ran;
}

enum class Outcome : uint8_t { kSkipped, kPassed, kFailed };

Outcome check(const Api& api, const fs::path& folder, bool timing) {
  const fs::path parts = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path stem = folder / api.name;
  const std::string trace = stem.string() + ".hvt";
  const std::vector<std::string> program{parts / ("check-" + api.name), std::to_string(kRounds)};
  std::vector<std::string> recorded{parts / "../../bin/hvtrace",
                                    "record",
                                    "--standalone",
                                    "--no-kernel",
                                    "--" + api.name,
                                    "-o",
                                    trace,
                                    "--"};
  recorded.insert(recorded.end(), program.begin(), program.end());

  Ran alone =
      fs::exists(program[0]) ? run(program, stem) : Ran{kNoDevice, "this hvtrace was built without it"};
  if (alone.status == kNoDevice) {
    std::printf("skipped  %-6s  %s\n", api.name.c_str(), alone.device.c_str());
    return Outcome::kSkipped;
  }
  Verdict verdict;
  std::vector<double> growth;
  for (int pair = 0; pair < (timing ? kTimedPairs : 1) && verdict.faults.empty(); ++pair) {
    if (pair > 0) alone = run(program, stem);
    const Ran traced = alone.status == 0 ? run(recorded, stem) : alone;
    if (traced.status != 0) {
      verdict.faults.push_back(alone.status == 0 ? "the program fails when it is traced"
                                                 : "the program fails by itself");
    } else {
      verdict = judge(trace, api, kRounds + 1);
      growth.push_back(100 * (traced.nanoseconds / alone.nanoseconds - 1));
    }
  }
  std::ranges::sort(growth);
  const double median = growth.empty() ? 0 : growth[growth.size() / 2];
  if (timing && verdict.faults.empty() && median > kMostGrowthPercent)
    verdict.faults.push_back("the trace is right, but tracing slows the program by more than 10%");
  std::printf("%-7s  %-6s  %s: %zu spans, with a median bound of %.1f us",
              verdict.faults.empty() ? "ok" : "FAILED", api.name.c_str(), alone.device.c_str(), verdict.spans,
              static_cast<double>(verdict.median_bound.count()) / 1000);
  timing ? std::printf("; wall time %+.1f%%\n", median) : std::printf("\n");
  for (const std::string& fault : verdict.faults) std::printf("%17s%s\n", "", fault.c_str());
  if (!verdict.faults.empty()) std::printf("%17ssee %s.log and %s\n", "", stem.c_str(), trace.c_str());
  return verdict.faults.empty() ? Outcome::kPassed : Outcome::kFailed;
}

int check_all(const fs::path& folder, bool timing) {
  const Api apis[] = {
      {"cuda",
       {{"Memcpy HtoD", 1}, {"check_kernel(unsigned int*)", kKernelsInRound}, {"Memcpy DtoH", 1}},
       "cuStreamSynchronize"},
      {"opencl", {{"WriteBuffer", 1}, {"check_kernel", kKernelsInRound}, {"ReadBuffer", 1}}, "clFinish"},
      {"vulkan",
       {{"Submit", kKernelsInRound + 2},
        {"check_upload", 1},
        {"check_kernel", kKernelsInRound},
        {"check_download", 1}},
       "vkQueueWaitIdle"}};
  fs::create_directories(folder);
  Outcome worst = Outcome::kSkipped;
  for (const Api& api : apis) {
    worst = std::max(worst, check(api, folder, timing));
    std::fflush(stdout);
  }
  return worst == Outcome::kPassed ? 0 : 1;
}

}  // namespace
}  // namespace hvtrace::check

int main(int argc, char** argv) {
  const bool timing = argc == 2;
  if (timing ? argv[1][0] == '-' : argc != 3 || std::string(argv[1]) != "--no-timing") {
    std::fputs("usage: gpu-check [--no-timing] FOLDER\n", stderr);
    return 2;
  }
  try {
    return hvtrace::check::check_all(argv[argc - 1], timing);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpu-check: %s\n", error.what());
    return 1;
  }
}

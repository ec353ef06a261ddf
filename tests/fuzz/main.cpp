// hvtrace-fuzz TARGET CORPUS [libFuzzer's options]. The target's seeds are first written into the folder
// CORPUS.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "fuzz/target.hpp"

namespace hvtrace::fuzz {
namespace {

const Target* chosen = nullptr;

void choose(const std::vector<std::string>& arguments) {
  std::string names;
  for (const Target* target :
       {&kChunks, &kCsv, &kCutTraceDat, &kDspRing, &kExpressions, &kFtrace, &kImporters, &kPages, &kPerfetto,
        &kPerfScript, &kRequests, &kSlices, &kStream, &kTraceFile, &kWire}) {
    names.append(" ").append(target->name);
    if (arguments.size() > 2 && arguments[1] == target->name) chosen = target;
  }
  if (chosen == nullptr) {
    std::fprintf(stderr, "usage: hvtrace-fuzz TARGET CORPUS|INPUT [-OPTION=VALUE]...\ntargets:%s\n",
                 names.c_str());
    std::exit(2);
  }
  if (std::filesystem::is_regular_file(arguments[2])) return;
  std::filesystem::create_directories(arguments[2]);
  for (int number = 0; const std::string& seed : chosen->seeds()) {
    chosen->run(seed);
    require(write_file(arguments[2] + "/seed-" + std::to_string(++number), seed),
            "the corpus can be written");
  }
}

}  // namespace

void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

}  // namespace hvtrace::fuzz

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  hvtrace::fuzz::choose({*arguments, *arguments + *count});
  // libFuzzer does not see the target's name.
  (*arguments)[1] = (*arguments)[0];
  ++*arguments;
  --*count;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    hvtrace::fuzz::chosen->run({reinterpret_cast<const char*>(data), size});
  } catch (const hvtrace::Error&) {
    // A clear refusal is as good as a result.
  }
  return 0;
}

// The CUDA layer: NVTX for real, and CUPTI by a stand-in.
#include <set>
#include <sstream>

#include "gpu/traced.hpp"
#include "gpu/vulkan_programs.hpp"

namespace hvtrace::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Pair;
using Numbers = std::map<std::string, int64_t>;

// HVTRACE_CUDA_STAND_IN names the folder of one that was built on other headers.
Words with_stand_in(const std::string& fault = "") {
  const char* other = std::getenv("HVTRACE_CUDA_STAND_IN");
  return {"LD_LIBRARY_PATH=" + (other != nullptr ? other : built("tests/cuda")), "CUDA_FAULT=" + fault};
}

struct Cuda : TracedProgram {
  explicit Cuda(const Words& arguments, const std::string& fault = "", const Words& before = {})
      : TracedProgram("cuda", before + Words{built("tests/cuda-app")} + arguments,
                      with_stand_in(fault) + Words{"CUDA_TRUTH=1"}) {}

  // Against what the stand-in printed. Returns how many spans have that name.
  size_t check_truth(const std::string& name) const {
    std::vector<Record> found = spans(name);
    std::ranges::sort(found, {}, &Record::flow);
    std::istringstream lines(finished.output);
    size_t count = 0;
    for (std::string word; lines >> word;) {
      int64_t start = 0;
      int64_t end = 0;
      if (word != name || !(lines >> start >> end) || count++ >= found.size()) continue;
      const Record& span = found[count - 1];
      EXPECT_TRUE(is_within_bound(span, {Nanos{start}, Nanos{start}})) << count;
      EXPECT_LE(abs(span.end() - Nanos{end}), span.error) << count;
      off_by.push_back(abs(span.time - Nanos{start}));
    }
    EXPECT_EQ(found.size(), count) << name;
    std::ranges::sort(off_by);
    return count;
  }

  mutable std::vector<Nanos> off_by;
};

TEST(CudaLayer, EveryKindOfWorkIsASpanOnItsStreamWithAFlowFromItsCall) {
  for (const char* fault : {"", "two-ids"}) {
    SCOPED_TRACE(fault);
    const Cuda run({"every-kind"}, fault);
    std::map<uint64_t, std::string> calls;
    for (const Record& call : run.trace.find("cuda:*", EventKind::kBegin)) {
      EXPECT_TRUE(call.flow == 0 || calls.emplace(call.flow, call.name.substr(5)).second);
    }
    Words seen;
    std::set<std::string> long_names;
    for (const Record& span : run.spans()) {
      if (span.name.starts_with("cuda:kkk")) {
        long_names.insert(span.name);
        continue;
      }
      const std::string bytes =
          span.numbers.contains("bytes") ? " " + std::to_string(span.numbers.at("bytes")) : "";
      seen.push_back(calls.at(span.flow) + ": " + span.name.substr(5) + bytes + " on " +
                     span.source.substr(14) + " " + run.trace.catalog.lane(span.lane).spec.name +
                     (span.numbers.at("graph") != 0 ? ", in a graph" : ""));
    }
    const std::string node = "cuGraphLaunch: node on (GPU-a0a0a0a0) stream 13, in a graph";
    EXPECT_THAT(seen, testing::UnorderedElementsAreArray(Words{
                          "cudaLaunchKernel: saxpy(int, float, float*, float*) on (GPU-a0a0a0a0) stream 7",
                          "cudaLaunchKernel: f on (GPU-a0a0a0a0) stream 13",
                          "cuMemcpyHtoDAsync: Memcpy HtoD 101 on (GPU-a0a0a0a0) stream 13",
                          "cuMemcpyPeerAsync: Memcpy PtoP 102 on (GPU-a0a0a0a0) stream 13",
                          "cuMemsetD8Async: Memset 103 on (GPU-a0a0a0a0) stream 13",
                          "cuMemcpyDtoH: Memcpy DtoH 104 on (GPU-a0a0a0a0) stream 7", node, node, node, node,
                          node, node, "cudaLaunchKernel: other_device on (GPU-a1a1a1a1) stream 14"}));
    EXPECT_EQ(long_names.size(), 2U);
    EXPECT_THAT(
        run.spans("f").at(0).numbers,
        IsSupersetOf(Numbers{{"grid_x", 10}, {"block_x", 64}, {"shared_bytes", 128}, {"registers", 32}}));
    EXPECT_EQ(run.trace.find("cuda:impossible_times").at(0).texts.at("command"), "uncollected");
    EXPECT_THAT(run.trace.find("cuda:cuStreamSynchronize").at(0).numbers,
                ElementsAre(Pair("device", 0), Pair("stream", 13)));
    EXPECT_THAT(run.trace.find("cuda:cudaDeviceSynchronize").at(0).numbers,
                ElementsAre(Pair("device", 1), Pair("stream", -1)));
    EXPECT_EQ(run.trace.find("cuda:cuLaunchKernel", EventKind::kEnd).size(), 10U)
        << "one inside each of the runtime's";
    EXPECT_EQ(run.trace.find("cuda:cuMemAlloc", EventKind::kEnd).size(), 1U);
    EXPECT_EQ(run.trace.find("cuda:*Get*").size(), 0U);
    EXPECT_EQ(run.ledger().lost, 0U);
    run.check_order();
    run.check_calm();
  }
}

TEST(CudaLayer, BoundsHoldEvenWhereCuptisTimesAreOff) {
  for (const std::string fault : {"", "early", "late"}) {
    SCOPED_TRACE(fault);
    const Cuda run({"steady", "200"}, fault);
    EXPECT_EQ(run.check_truth("good"), 1000U);
    run.check_order("cuStreamSynchronize");
    run.check_calm();
    // Right times are left as they are, and wrong ones are moved back between the launch and the wait.
    EXPECT_LT(run.off_by.at(500), fault.empty() ? 1us : 150us);
  }
}

TEST(CudaLayer, WithNoWaitsTheBoundsAreWideButTheTimesStay) {
  const Cuda run({"never-waits", "60"});
  ASSERT_EQ(run.check_truth("good"), 60U);
  EXPECT_LT(run.off_by.back(), 1us);
  EXPECT_GT(run.trace.status("host/CUDA *").median_error, 100us);
}

TEST(CudaLayer, ALongKernelKeepsItsEndAndHoldsNobodyUp) {
  const Cuda run({"long"});
  EXPECT_EQ(run.check_truth("long") + run.check_truth("good"), 251U);
  run.check_calm();
}

TEST(CudaLayer, AFlushThatBlocksHoldsNobodyUp) {
  const Cuda run({"steady", "2000"}, "slow-flush");
  EXPECT_EQ(run.check_truth("good"), 10'000U);
  run.check_calm();
}

TEST(CudaLayer, DroppedRecordsAreCountedOnce) {
  const Cuda run({"steady", "200"}, "drops");
  EXPECT_EQ(run.spans().size(), 900U);
  EXPECT_EQ(run.ledger().lost, 100U);
}

TEST(CudaLayer, WorkThatIsLeftAtTheEndIsCounted) {
  const Cuda returned({"leave", "0"});
  EXPECT_EQ(returned.check_truth("good"), 50U);
  EXPECT_EQ(returned.ledger().lost, 3U);
  EXPECT_EQ(returned.trace.find("cuda:unfinished").at(0).texts.at("command"), "stuck");
  const Cuda killed({"leave", "9"}, "", kAnyStatus);
  EXPECT_EQ(killed.spans().size() + killed.ledger().lost, 53U);
}

TEST(CudaLayer, AForkedChildDoesNotFlush) {
  const Cuda run({"forks"});
  EXPECT_EQ(run.check_truth("good"), 100U);
}

TEST(CudaLayer, MemoryIsBoundedAndTheRestIsCounted) {
  const TempFolder folder;
  const Finished finished =
      run_hvtrace({"record", "--no-kernel", "--cuda", "-e", "cuda:good", "--buffer", "64MiB", "-o",
                   folder / "t.hvt", "--", built("tests/cuda-app"), "flood", "340000"},
                  with_stand_in("stuck"));
  ASSERT_EQ(finished.status, 0) << finished.errors;
  const auto sources =
      nlohmann::json::parse(run_hvtrace({"info", folder / "t.hvt", "--json"}).output).at("sources");
  const auto device = std::ranges::find_if(
      sources, [](auto& one) { return one.at("name").template get<std::string>().starts_with("CUDA"); });
  ASSERT_NE(device, sources.end());
  EXPECT_EQ(device->at("produced"), 340'000) << *device;
  EXPECT_GT(device->at("lost"), 0);
  EXPECT_GT(device->at("records"), 250'000);
}

TEST(CudaLayer, WithoutCuptiItSaysWhyAndTheProgramRuns) {
  const auto check = [](const Words& environment, const std::string& problem) {
    SCOPED_TRACE(problem);
    const TracedProgram run("cuda", {built("tests/cuda-app"), "steady", "2"}, environment);
    EXPECT_EQ(run.finished.output, "done\n");
    EXPECT_THAT(run.finished.errors, HasSubstr("hvtrace: CUDA is not traced: "));
    EXPECT_THAT(run.trace.find("cuda:not_traced").at(0).texts.at("problem"), HasSubstr(problem));
    EXPECT_EQ(run.trace.find("cuda:*").size(), 1U);
  };
  check(with_stand_in() + Words{"HVTRACE_CUPTI=/nonexistent"}, "CUPTI was not found");
  check(with_stand_in("taken"), "another profiler has CUPTI");
  check(with_stand_in("too-new") + Words{"HVTRACE_CUPTI=libcuda.so.1"}, "CUPTI_ERROR_NOT_COMPATIBLE");
}

TEST(CudaLayer, AnotherProfilersInjectionIsLeftInPlace) {
  const TracedProgram run("cuda", {"printenv", "CUDA_INJECTION64_PATH"},
                          {"CUDA_INJECTION64_PATH=/opt/nsight.so"});
  EXPECT_EQ(run.finished.output, "/opt/nsight.so\n");
  EXPECT_THAT(run.finished.errors, HasSubstr("another profiler has it"));
}

TEST(CudaLayer, WhyNamesTheKernelAheadOfAThreadThatSpins) {
  NEEDS_KERNEL();
  const TracedProgram run("gpu", {built("tests/cuda-app"), "ahead"}, with_stand_in(), {});
  const nlohmann::json causes = run.why({"--slowest", "3"}).at("causes");
  // On a busy machine, the thread that spins is also kept from its CPU.
  const auto first = std::ranges::find_if(causes, [](auto& cause) { return cause.at("kind") != "cpu_wait"; });
  ASSERT_NE(first, causes.end());
  EXPECT_EQ(first->at("kind"), "device") << causes;
  EXPECT_EQ(first->at("culprit"), "train") << causes;
}

TEST(Nvtx, RangesAndMarksOfEveryFormAreRecordedWithNoGpu) {
  const TracedProgram run("cuda", {built("tests/nvtx-app")}, {});
  EXPECT_EQ(run.finished.output, "0 1 1 0 -1\n");
  Words seen;
  for (const Record& record : run.trace.find("nvtx:*"))
    seen.push_back(record.name.substr(5) + " " + std::string(name_of(record.kind)));
  EXPECT_THAT(seen, ElementsAre("epoch begin", "größe begin", "checkpoint instant", "loss instant",
                                "(unnamed) instant", "größe end", "request span", "all_reduce span",
                                "epoch end", "worker begin", "worker end"));
  EXPECT_THAT(run.trace.find("nvtx:loss").at(0).numbers,
              ElementsAre(Pair("category", 3), Pair("payload", -7)));
  const Record reduce = run.trace.find("nvtx:all_reduce").at(0);
  EXPECT_EQ(reduce.texts.at("domain"), "nccl");
  EXPECT_NE(run.trace.find("nvtx:worker").at(0).pid, reduce.pid);
  EXPECT_THAT(run.finished.errors, testing::Not(HasSubstr("warning")));
}

TEST(Nvtx, EndlessNewNamesAreAllKept) {
  const TracedProgram run("cuda", {built("tests/nvtx-app"), "20000"}, {});
  EXPECT_EQ(run.trace.find("nvtx:*", EventKind::kEnd).size(), 20'000U);
  EXPECT_EQ(run.trace.find("nvtx:(other)", EventKind::kBegin).back().texts.at("full_name"), "step 1");
}

TEST(GpuCheck, PassesWhereTheTracesAreRightAndFailsWhereTheyAreNot) {
  NEEDS(read_file(kLavapipe), "lavapipe is not installed");
  const TempFolder folder;
  const Words check{built("lib/hvtrace/gpu-check"), "--no-timing", folder.path()};
  const Finished passed = run(check, on_lavapipe() + with_stand_in() + Words{"OCL_ICD_VENDORS=pocl.icd"});
  EXPECT_EQ(passed.status, 0);
  EXPECT_THAT(
      passed.output,
      testing::ContainsRegex("ok +cuda .* 2010 spans.*ok +opencl .* 2010 spans.*ok +vulkan .* 4020 spans"));

  const Words no_others{"OCL_ICD_VENDORS=/nonexistent", "VK_ICD_FILENAMES=/nonexistent"};
  const Finished failed = run(check, with_stand_in("drops") + no_others);
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.output,
              testing::ContainsRegex(
                  "FAILED +cuda .*0 of Memcpy DtoH, and not 201.*skipped +opencl.*skipped +vulkan"));
}

}  // namespace
}  // namespace hvtrace::test

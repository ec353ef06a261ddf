// What code each process has mapped and what each thread is called, at the time that the sampler has reached.
#pragma once

#include <memory>
#include <unordered_map>
#include <unordered_set>

#include "record/definitions.hpp"

namespace hvtrace {

struct LoadedImage;

struct MappedFile {
  std::string path;  // In the process's own mounts.
  uint64_t device = 0;
  uint64_t inode = 0;
  // These two are the ImageCache's.
  std::weak_ptr<LoadedImage> image{};
  Nanos missed_at = -kNever;
};

struct CodeRegion {
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t offset = 0;                 // Of `start`, in the file.
  std::shared_ptr<MappedFile> file{};  // Null for anonymous memory.
};

struct Process {
  Pid pid = kNoPid;
  Pid parent = kNoPid;
  std::vector<CodeRegion> regions{};  // By address, with no overlap.
  bool exited = false;

  const CodeRegion* region_at(uint64_t address) const;
};

// It follows the kernel's records, which must come in order of time, so it also knows processes that are gone
// by now. It reads any other process from /proc when that is first needed. Past its limits it forgets all.
class ProcessTable {
 public:
  // Begins a run of records, in which the processes `executing` start another program. /proc shows the new
  // program already, so it is not asked about them.
  void begin_run(std::unordered_set<Pid> executing);
  // After records were lost.
  void forget();

  void forked(Pid pid, Tid tid, Pid parent, Tid creator);
  void executed(Pid pid);
  void renamed(Pid pid, Tid tid, std::string_view name);
  void mapped(Pid pid, CodeRegion region, MappedFile file);
  void exited(Pid pid, Tid tid);

  // For a sample of that thread. Its name and its process's are news if they have not been yet. The result is
  // valid until the next call.
  const Process& sampled(Pid pid, Tid tid);
  std::vector<ThreadName> take_news() { return std::exchange(news_, {}); }

 private:
  struct Thread {
    std::string name;
    bool told = false;
  };

  Process& process(Pid pid, Tid tid);
  Thread& thread(Tid tid);
  void read_regions(Process& process, Tid tid);
  void add_region(Process& process, CodeRegion region, MappedFile file);
  void tell(Pid pid, Tid tid);

  std::unordered_map<Pid, Process> processes_;
  std::unordered_map<Tid, Thread> threads_;
  std::unordered_set<Pid> executing_;
  std::vector<Tid> exited_;  // They are kept until the next run, since a thread still runs after its record.
  size_t added_bytes_ = 0;   // Since the table was last measured.
  std::vector<ThreadName> news_;
};

}  // namespace hvtrace

#include "sources/profile/process_table.hpp"

#include <sys/sysmacros.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

constexpr size_t kMaxRegionsOfAProcess = 4096;
constexpr size_t kMaxTableBytes = size_t{32} << 20;
constexpr size_t kMeasureEveryBytes = size_t{4} << 20;
// Roughly, with a hash table's own share.
constexpr size_t kEntryBytes = 96;

size_t bytes_of(const CodeRegion& region) {
  return sizeof region + (region.file ? sizeof(MappedFile) + region.file->path.size() : 0);
}

size_t bytes_of(const Process& process) {
  size_t bytes = kEntryBytes;
  for (const CodeRegion& region : process.regions) bytes += bytes_of(region);
  return bytes;
}

}  // namespace

const CodeRegion* Process::region_at(uint64_t address) const {
  const auto found = std::ranges::upper_bound(regions, address, {}, &CodeRegion::end);
  return found != regions.end() && found->start <= address ? &*found : nullptr;
}

void ProcessTable::begin_run(std::unordered_set<Pid> executing) {
  executing_ = std::move(executing);
  for (const Tid tid : std::exchange(exited_, {})) {
    threads_.erase(tid);
    const auto found = processes_.find(Pid{raw(tid)});
    if (found != processes_.end() && found->second.exited) processes_.erase(found);
  }
}

void ProcessTable::forget() {
  processes_.clear();
  threads_.clear();
}

// A line is as in "7f20c000-7f20d000 r-xp 00026000 fe:00 1234   /usr/lib/libc.so.6".
void ProcessTable::read_regions(Process& process, Tid tid) {
  // The thread's folder, since that of a process is empty once its first thread has ended.
  const std::string maps = read_file("/proc/" + std::to_string(raw(tid)) + "/maps").value_or("");
  for (const std::string_view line : split(maps, "\n")) {
    if (line.substr(std::min(line.size(), line.find(' ') + 3), 1) != "x") continue;
    const std::vector<std::string_view> words = split(line, " ");
    if (words.size() < 5) continue;
    const auto hex = [](std::string_view digits) { return parse_integer<uint64_t>(digits, 16).value_or(0); };
    const auto pair = [&](std::string_view word, char between) {
      return std::pair(hex(word.substr(0, word.find(between))), hex(word.substr(word.find(between) + 1)));
    };
    const auto [start, end] = pair(words[0], '-');
    const auto [major, minor] = pair(words[3], ':');
    add_region(process, {start, end, hex(words[2])},
               {words.size() > 5 ? std::string(words[5].begin(), line.end()) : "",
                makedev(static_cast<unsigned>(major), static_cast<unsigned>(minor)),
                parse_integer<uint64_t>(words[4]).value_or(0)});
  }
}

Process& ProcessTable::process(Pid pid, Tid tid) {
  if (added_bytes_ > kMeasureEveryBytes) {
    added_bytes_ = 0;
    size_t bytes = threads_.size() * kEntryBytes;
    for (const auto& [key, one] : processes_) bytes += bytes_of(one);
    if (bytes > kMaxTableBytes) forget();
  }
  const auto [found, is_new] = processes_.try_emplace(pid, Process{pid});
  if (is_new) added_bytes_ += kEntryBytes;
  if (is_new && !executing_.contains(pid)) read_regions(found->second, tid);
  return found->second;
}

ProcessTable::Thread& ProcessTable::thread(Tid tid) {
  const auto [found, is_new] = threads_.try_emplace(tid);
  if (is_new) added_bytes_ += kEntryBytes;
  if (is_new) found->second.name = read_line("/proc/" + std::to_string(raw(tid)) + "/comm");
  return found->second;
}

// The kernel does not tell of unmapping, so a new region replaces whatever it covers.
void ProcessTable::add_region(Process& process, CodeRegion region, MappedFile file) {
  if (file.inode != 0 || file.path == "[vdso]") region.file = std::make_shared<MappedFile>(std::move(file));
  added_bytes_ += bytes_of(region);
  std::vector<CodeRegion>& all = process.regions;
  const auto first = std::ranges::upper_bound(all, region.start, {}, &CodeRegion::end);
  const auto last = std::ranges::lower_bound(first, all.end(), region.end, {}, &CodeRegion::start);
  std::vector<CodeRegion> parts;
  if (first != last && first->start < region.start)
    parts.push_back({first->start, region.start, first->offset, first->file});
  parts.push_back(region);
  if (const auto end = last - (first != last ? 1 : 0); first != last && end->end > region.end)
    parts.push_back({region.end, end->end, end->offset + (region.end - end->start), end->file});
  const auto place = all.erase(first, last);
  if (all.size() < kMaxRegionsOfAProcess) all.insert(place, parts.begin(), parts.end());
}

void ProcessTable::forked(Pid pid, Tid tid, Pid parent, Tid creator) {
  threads_[tid] = {thread(creator).name};
  added_bytes_ += kEntryBytes;
  if (pid == parent) return;
  Process child{pid, parent, process(parent, creator).regions};
  added_bytes_ += bytes_of(child);
  processes_[pid] = std::move(child);
}

void ProcessTable::executed(Pid pid) {
  Process& changed = process(pid, Tid{raw(pid)});
  changed.regions.clear();
  changed.exited = false;
}

void ProcessTable::renamed(Pid pid, Tid tid, std::string_view name) {
  added_bytes_ += kEntryBytes;
  if (std::exchange(threads_[tid], {std::string(name)}).told) tell(pid, tid);
}

void ProcessTable::mapped(Pid pid, CodeRegion region, MappedFile file) {
  add_region(process(pid, Tid{raw(pid)}), std::move(region), std::move(file));
}

void ProcessTable::exited(Pid pid, Tid tid) {
  exited_.push_back(tid);
  if (const auto found = processes_.find(pid); found != processes_.end() && raw(pid) == raw(tid))
    found->second.exited = true;
}

void ProcessTable::tell(Pid pid, Tid tid) {
  Thread& known = thread(tid);
  if (!std::exchange(known.told, true) && !known.name.empty()) news_.push_back({tid, pid, known.name});
}

const Process& ProcessTable::sampled(Pid pid, Tid tid) {
  tell(pid, Tid{raw(pid)});
  tell(pid, tid);
  return process(pid, tid);
}

}  // namespace hvtrace

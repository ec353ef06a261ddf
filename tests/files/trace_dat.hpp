// Writes trace-cmd's files, in version 6 and with one page of one CPU.
#pragma once

#include <string>
#include <vector>

#include "kernel/pages.hpp"

namespace hvtrace::test {

inline std::string padded(std::string text, size_t size) {
  text.resize(size);
  return text;
}

inline std::string format_field(const std::string& name, int offset, int size) {
  return "\tfield:" + name + ";\toffset:" + std::to_string(offset) + ";\tsize:" + std::to_string(size) +
         ";\tsigned:0;\n";
}

inline std::string event_format(const std::string& name, int id, const std::string& fields) {
  return "name: " + name + "\nID: " + std::to_string(id) + "\nformat:\n" +
         format_field("unsigned short common_type", 0, 2) + format_field("int common_pid", 4, 4) + "\n" +
         fields + "\nprint fmt: \"\"\n";
}

// `threads` has a line for each: its id and its name.
inline std::string trace_dat_of(const std::string& system, const std::vector<std::string>& formats,
                                const std::string& threads, const std::string& options,
                                const std::string& page) {
  constexpr size_t kPage = 4096;
  const auto sized = [](const std::string& text) { return packed(uint64_t{text.size()}) + text; };
  std::string head = padded("\x17\x08\x44tracing6", 13) + "\x08" + packed(uint32_t{kPage}) +
                     padded("header_page", 12) +
                     sized(format_field("u64 timestamp", 0, 8) + format_field("local_t commit", 8, 8) +
                           format_field("int overwrite", 8, 1) + format_field("char data", 16, 4080)) +
                     padded("header_event", 13) + sized("#\n") + packed(0U, 1U) +
                     padded(system, system.size() + 1) + packed(static_cast<uint32_t>(formats.size()));
  for (const std::string& format : formats) head += sized(format);
  head += packed(0U, 0U) + sized(threads) + packed(1U) + padded("options  ", 10) + options + padded("", 2) +
          padded("flyrecord", 10);
  return padded(head + packed(uint64_t{kPage}, uint64_t{kPage}), kPage) + padded(page, kPage);
}

}  // namespace hvtrace::test

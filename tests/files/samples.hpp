// Small files in other tools' formats, made by code.
#pragma once

#include <cstdint>
#include <string>

#include "files/trace_dat.hpp"

namespace hvtrace::test {

template <class Number>
std::string pack(std::initializer_list<Number> numbers) {
  return {reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(Number)};
}
inline constexpr auto u32 = pack<uint32_t>;
inline constexpr auto u64 = pack<uint64_t>;

inline const char* const kLines =
    R"({"ts":1700000000000000001,"err":5,"machine":"vm","source":"app","kind":"begin","name":"a:b","pid":1,"tid":2,"flow":7,"args":{"s":"q\"\n","f":1.5}}
{"ts":1700000000000000002,"err":0,"machine":"host","source":"gpu","kind":"span","name":"k","lane":"q0","dur":3,"deferred":true,"args":{}}
{"ts":1700000000000000003,"err":0,"machine":"host","source":"kernel","kind":"instant","name":"irq:softirq_entry","cpu":1,"pid":4,"tid":5,"args":{"vec":"RCU"}}
{"ts":1700000000000000004,"err":0,"machine":"host","source":"kernel","kind":"instant","name":"hvtrace:lost","cpu":1,"args":{"count":9,"cause":"buffer full"}}
{"ts":1700000000000000005,"err":5,"machine":"vm","source":"app","kind":"end","name":"a:b","pid":1,"tid":2,"args":{"ok":true}}
)";
inline const char* const kChrome =
    R"([{"ph":"E","ts":9,"pid":1,"tid":1},{"ph":"B","name":"outer","ts":1.001,"pid":1,"tid":1},
{"ph":"e","name":"job","id":1,"ts":8,"pid":1},{"ph":"b","name":"job","id":1,"ts":2,"pid":1,"args":{"a":{"b":[1]}}},)";
inline const char* const kLog = "[   1.500000] <inf> dsp: one\n[   2.250000] <err> dsp: two\n";

inline std::string fxt_file() {
  return u64({0x0016547846040010, 0x21, 1000, 4 | 6 << 4 | 4 << 16 | 0x8004ULL << 48, 2, 10, 11}) +
         padded("work", 8) + u64({5, 1 << 4 | 3 << 16});
}
inline std::string kdebug_file(uint32_t version) {
  const auto record = [](uint64_t time, uint32_t id) {
    return u64({time, 1, 2, 3, 4, 77}) + u32({id, 0, 0, 0});
  };
  const std::string header =
      version == 1 ? padded(u32({0x55aa0101, 1}), 24) : padded(u32({0x55aa0200, 1, 0, 0, 0, 1, 1000}), 288);
  return padded(header + u64({77}) + u32({5}) + "worker", 4096) + record(24, 0x040c0005) +
         record(48, 0x040c0006) + record(40, 0x01400000) + record(72, 0x07020008);
}
inline std::string ktrace_file() {
  return u32({0x100004, 0, 0, 0, 0x20000, 0, 0, 0, 0x100104, 0, 0, 0, 1000, 0, 0, 0, 0x102503, 3, 0}) +
         padded("poke", 12) + u32({0x104004, 0, 5, 0, 9, 0x0300, 0, 0, 0x180302, 9, 7, 0});
}

}  // namespace hvtrace::test

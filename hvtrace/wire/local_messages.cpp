#include "wire/local_messages.hpp"

#include "wire/codec.hpp"

namespace hvtrace::local {

std::string encode(const ToSource& message) { return codec::encode(message); }
std::string encode(const FromSource& message) { return codec::encode(message); }
std::string encode(const LogEntry& entry) { return codec::encode(entry); }

std::vector<ToSource> decode_to_source(std::string_view bytes) { return codec::decode_all<ToSource>(bytes); }
std::vector<FromSource> decode_from_source(std::string_view bytes) {
  return codec::decode_all<FromSource>(bytes);
}
std::vector<LogEntry> decode_log(std::string_view bytes) { return codec::decode_all<LogEntry>(bytes); }

}  // namespace hvtrace::local

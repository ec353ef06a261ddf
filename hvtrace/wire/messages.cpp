#include "wire/messages.hpp"

#include "wire/codec.hpp"

namespace hvtrace::wire {
namespace {

// The largest schema takes 5 MiB.
constexpr size_t kRoom = size_t{8} << 20;

}  // namespace

std::string encode(const Request& message) { return codec::encode(message); }
std::string encode(const Report& message) { return codec::encode(message); }

std::vector<Request> decode_requests(std::string_view bytes) {
  return codec::decode_all<Request>(bytes, kRoom);
}
std::vector<Report> decode_reports(std::string_view bytes) { return codec::decode_all<Report>(bytes, kRoom); }

}  // namespace hvtrace::wire

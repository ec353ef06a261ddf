#include "wire/messages.hpp"

#include "wire/codec.hpp"

namespace hvtrace::wire {

std::string encode(const Request& message) { return codec::encode(message); }
std::string encode(const Report& message) { return codec::encode(message); }

std::vector<Request> decode_requests(std::string_view bytes) { return codec::decode_all<Request>(bytes); }
std::vector<Report> decode_reports(std::string_view bytes) { return codec::decode_all<Report>(bytes); }

}  // namespace hvtrace::wire

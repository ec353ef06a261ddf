#include "boot.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/handles.hpp"
#include "base/text.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace::agent {

std::optional<wire::Start> boot_request(std::string_view command_line) {
  wire::Start request;
  bool asked = false;
  for (const std::string_view parameter : split(command_line, " \n")) {
    const size_t equals = std::min(parameter.find('='), parameter.size());
    const std::string_view value = parameter.substr(std::min(equals + 1, parameter.size()));
    if (parameter.substr(0, equals) == "hvtrace.buffer") request.buffer_bytes = parse_size(value);
    if (parameter.substr(0, equals) != "hvtrace.boot") continue;
    asked = true;
    for (const std::string_view pattern : split(value, ",\"")) request.patterns.emplace_back(pattern);
  }
  if (request.patterns.empty()) request.patterns = {"default"};
  return asked ? std::optional(request) : std::nullopt;
}

bool claim_boot() {
  const std::string flag = std::string(local::kSystemFolder) + "/boot-recorded";
  return Fd{::open(flag.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)} || errno != EEXIST;
}

}  // namespace hvtrace::agent

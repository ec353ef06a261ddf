// The rules for requests in a service that several users share. Each source's configuration has the rules for
// its own options; these functions add those for the patterns and the buffers, which all sources use.
#pragma once

#include <span>

#include "sources/permission.hpp"
#include "wire/messages.hpp"

namespace hvtrace {

// The least request that serves each of `requests`, which are all for one machine.
wire::Start combine_requests(std::span<const wire::Start> requests);

// What a client gets of `wanted`. Throws NotPermitted, or UsageError for a request that no session may make.
wire::Start permit_request(const wire::Start& wanted, const Permission& permission,
                           std::vector<std::string>& warnings);

}  // namespace hvtrace

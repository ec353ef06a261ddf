// Owners for libvirt's handles. libvirt's calls are safe from any thread.
#pragma once

#include <cstdlib>
#include <memory>
#include <string>

#include "base/handles.hpp"
#include "vm/libvirt/functions.hpp"

namespace hvtrace::libvirt {

// A domain keeps its connection open.
using Domain = std::shared_ptr<virDomain>;

inline Domain own(virDomainPtr domain) { return domain == nullptr ? nullptr : Domain(domain, virDomainFree); }

// Frees a string that libvirt allocated. Null gives an empty one.
inline std::string take(char* text) { return text == nullptr ? "" : Owned<char, std::free>(text).get(); }

// Of this thread's last call, on one line.
inline std::string last_error() {
  const std::string message = virGetLastErrorMessage();
  return message.substr(0, message.find('\n'));
}

inline std::string uuid_of(virDomainPtr domain) {
  std::string uuid(VIR_UUID_STRING_BUFLEN - 1, '\0');
  virDomainGetUUIDString(domain, uuid.data());
  return uuid;
}

// The start of a command that the user can paste.
inline std::string virsh_for(virDomainPtr domain) {
  return "virsh -c " + take(virConnectGetURI(virDomainGetConnect(domain)));
}

}  // namespace hvtrace::libvirt

// libvirt's functions, loaded when the first one is called. The library brings in fifty others, and linking
// them would add about 18 ms to every command, most of which never use it.
#pragma once

#include <dlfcn.h>
#include <libvirt/libvirt-qemu.h>
#include <libvirt/libvirt.h>
#include <libvirt/virterror.h>

#include <string>

#include "base/error.hpp"

namespace hvtrace::libvirt {

// Throws Error if libvirt is not installed, or is too old to have the function.
inline void* find_function(const char* name) {
  // This one depends on libvirt itself, so its handle finds the functions of both.
  static void* const library = ::dlopen("libvirt-qemu.so.0", RTLD_NOW);
  if (library == nullptr) throw Error("cannot load libvirt-qemu.so.0; install libvirt0");
  void* const function = ::dlsym(library, name);
  if (function == nullptr) throw Error(std::string("libvirt lacks ") + name + "; upgrade libvirt0");
  return function;
}

template <class Function, const char* Name>
struct Loaded;

template <class Result, class... Arguments, const char* Name>
struct Loaded<Result(Arguments...), Name> {
  static Result call(Arguments... arguments) {
    static const auto function = reinterpret_cast<Result (*)(Arguments...)>(find_function(Name));
    return function(arguments...);
  }
};

// Within this namespace, each of these hides libvirt's own declaration. One that is missing fails to link.
// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses, *-avoid-c-arrays)
#define HVTRACE_LOAD_ON_USE(name)             \
  inline constexpr char name##Name[] = #name; \
  inline constexpr auto name = &Loaded<decltype(::name), name##Name>::call

HVTRACE_LOAD_ON_USE(virConnectClose);
HVTRACE_LOAD_ON_USE(virConnectDomainEventDeregisterAny);
HVTRACE_LOAD_ON_USE(virConnectDomainEventRegisterAny);
HVTRACE_LOAD_ON_USE(virConnectGetURI);
HVTRACE_LOAD_ON_USE(virConnectIsAlive);
HVTRACE_LOAD_ON_USE(virConnectListAllDomains);
HVTRACE_LOAD_ON_USE(virConnectOpen);
HVTRACE_LOAD_ON_USE(virDomainAttachDeviceFlags);
HVTRACE_LOAD_ON_USE(virDomainDetachDeviceAlias);
HVTRACE_LOAD_ON_USE(virDomainFree);
HVTRACE_LOAD_ON_USE(virDomainGetConnect);
HVTRACE_LOAD_ON_USE(virDomainGetID);
HVTRACE_LOAD_ON_USE(virDomainGetJobStats);
HVTRACE_LOAD_ON_USE(virDomainGetName);
HVTRACE_LOAD_ON_USE(virDomainGetState);
HVTRACE_LOAD_ON_USE(virDomainGetUUIDString);
HVTRACE_LOAD_ON_USE(virDomainGetXMLDesc);
HVTRACE_LOAD_ON_USE(virDomainIsActive);
HVTRACE_LOAD_ON_USE(virDomainOpenChannel);
HVTRACE_LOAD_ON_USE(virDomainQemuAgentCommand);
HVTRACE_LOAD_ON_USE(virDomainRef);
HVTRACE_LOAD_ON_USE(virEventAddHandle);
HVTRACE_LOAD_ON_USE(virEventRegisterDefaultImpl);
HVTRACE_LOAD_ON_USE(virEventRemoveHandle);
HVTRACE_LOAD_ON_USE(virEventRunDefaultImpl);
HVTRACE_LOAD_ON_USE(virGetLastErrorCode);
HVTRACE_LOAD_ON_USE(virGetLastErrorMessage);
HVTRACE_LOAD_ON_USE(virSetErrorFunc);
HVTRACE_LOAD_ON_USE(virStreamAbort);
HVTRACE_LOAD_ON_USE(virStreamEventAddCallback);
HVTRACE_LOAD_ON_USE(virStreamEventRemoveCallback);
HVTRACE_LOAD_ON_USE(virStreamFree);
HVTRACE_LOAD_ON_USE(virStreamNew);
HVTRACE_LOAD_ON_USE(virStreamRecv);
HVTRACE_LOAD_ON_USE(virStreamSend);
HVTRACE_LOAD_ON_USE(virTypedParamsFree);
HVTRACE_LOAD_ON_USE(virTypedParamsGetInt);

#undef HVTRACE_LOAD_ON_USE
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses, *-avoid-c-arrays)

}  // namespace hvtrace::libvirt

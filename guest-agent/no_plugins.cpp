// libtraceevent can load plugins, which the agent never asks of it. The linker sends its calls here, to keep
// glibc's loader out of a static program.
extern "C" void* __wrap_dlopen(const char* /*path*/, int /*flags*/) { return nullptr; }

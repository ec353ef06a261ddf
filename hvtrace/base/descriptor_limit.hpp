// The limit on this process's open descriptors. The usual soft limit of 1,024 is there for select(), which
// hvtrace never calls, and is too low for a host with many CPUs or programs.
#pragma once

#include <cstddef>

namespace hvtrace {

// Raises the soft limit to the hard one, or to 1,048,576 if that is less. Call it once, before any thread.
void raise_descriptor_limit();
// Puts back the limit that the process began with, for a program that it is about to run. Safe between fork
// and exec.
void restore_descriptor_limit();

// The soft limit now.
size_t descriptor_limit();

}  // namespace hvtrace

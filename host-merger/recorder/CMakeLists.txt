hvtrace_library(hvtrace_recorder hub.cpp session_filter.cpp view.cpp vm_pool.cpp
  USES hvtrace_vm hvtrace_storage)
target_link_libraries(hvtrace_recorder PUBLIC hvtrace_service)

hvtrace_library(hvtrace_recorder dsp_helpers.cpp ledger_notes.cpp recorder.cpp recording.cpp roll_call.cpp
  session.cpp session_filter.cpp standalone.cpp storage_thread.cpp trigger_check.cpp view.cpp vm_pool.cpp window_sink.cpp
  USES hvtrace_vm hvtrace_storage PRIVATELY fmt::fmt)

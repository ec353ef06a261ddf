hvtrace_library(hvtrace_model block_requests.cpp block_stream.cpp device_ids.cpp device_summary.cpp distribution.cpp
  event_roles.cpp flows.cpp gpu_jobs.cpp name_tally.cpp
  page_owners.cpp quotas.cpp slices.cpp stacks.cpp task_states.cpp thread_states.cpp trace_markers.cpp
  vcpu_queue.cpp vcpu_shares.cpp vcpu_states.cpp vm_facts.cpp
  vm_processes.cpp wakeups.cpp
  USES hvtrace_record)

// Small traces in the forms that other tools print. The fuzzer starts from them too.
#pragma once

namespace hvtrace::test {

inline const char* const kFtraceText = R"(# tracer: nop
#
          <idle>-0       (-------) [000] d..2.   100.000100: sched_switch: prev_comm=swapper/0 prev_pid=0 prev_prio=120 prev_state=R ==> next_comm=my app-1 next_pid=71 next_prio=120
        my app-1-71      (     70) [000] ...1.   100.000200: tracing_mark_write: B|70|draw
        my app-1-71      (     70) [000] ...1.   100.000300: tracing_mark_write: C|70|frames|3
        my app-1-71      (     70) [000] d.h3.   100.000400: sched_waking: comm=other pid=80 prio=120 target_cpu=001
CPU:0 [LOST 5 EVENTS]
        my app-1-71      (     70) [000] ...1.   100.000500: sys_close(fd: 3)
        my app-1-71      (     70) [000] ...1.   100.000600: sys_close -> 0x0
        my app-1-71      (     70) [000] d..2.   100.000700: sched_switch: prev_comm=my app-1 prev_pid=71 prev_prio=120 prev_state=S ==> next_comm=swapper/0 next_pid=0 next_prio=120
)";

// Thread 71 makes a call, in which it reads a disk and reclaims memory. An interrupt wakes it, and it ends.
inline const char* const kKernelsWork = R"(
 <idle>-0 (-------) [000] d..2. 1.000000000: sched_switch: prev_comm=swapper/0 prev_pid=0 prev_prio=120 prev_state=R ==> next_comm=app next_pid=71 next_prio=120
    app-71 (    71) [000] ...1. 1.001000000: sys_read(fd: 3, buf: 0x1000, count: 0x10)
    app-71 (    71) [000] ...1. 1.002000000: mm_vmscan_memcg_reclaim_begin: order=0 gfp_flags=GFP_KERNEL
    app-71 (    71) [000] ...1. 1.004000000: mm_vmscan_memcg_reclaim_end: nr_reclaimed=32
    app-71 (    71) [000] ...1. 1.005000000: block_rq_issue: 254,0 R 4096 () 2048 + 8 [app]
    app-71 (    71) [000] d..2. 1.006000000: sched_switch: prev_comm=app prev_pid=71 prev_prio=120 prev_state=D ==> next_comm=kworker/0:1 next_pid=30 next_prio=120
kworker/0:1-30 (    30) [000] ...1. 1.007000000: workqueue_execute_start: work struct 00000000a1b2c3d4: function flush_things
kworker/0:1-30 (    30) [000] d.h1. 1.008000000: hrtimer_expire_entry: hrtimer=00000000a1b2c3d5 function=tick_sched_timer now=1
kworker/0:1-30 (    30) [000] d.h1. 1.009000000: hrtimer_expire_exit: hrtimer=00000000a1b2c3d5
kworker/0:1-30 (    30) [000] d.h1. 1.010000000: block_rq_complete: 254,0 R () 2048 + 8 [0]
kworker/0:1-30 (    30) [000] d.h3. 1.011000000: sched_waking: comm=app pid=71 prio=120 target_cpu=000
kworker/0:1-30 (    30) [000] ...1. 1.013000000: workqueue_execute_end: work struct 00000000a1b2c3d4: function flush_things
kworker/0:1-30 (    30) [000] d..2. 1.014000000: sched_switch: prev_comm=kworker/0:1 prev_pid=30 prev_prio=120 prev_state=I ==> next_comm=app next_pid=71 next_prio=120
    app-71 (    71) [000] ...1. 1.015000000: sys_read -> 0x10
    app-71 (    71) [000] d..2. 1.016000000: sched_switch: prev_comm=app prev_pid=71 prev_prio=120 prev_state=X ==> next_comm=swapper/0 next_pid=0 next_prio=120
)";

inline const char* const kPerfScript = R"(my app    70/71    [001]   100.000000100:     250000 cpu-clock:
	    55d0a0001139 inner+0x10 (/opt/app)
	    55d0a0001200 outer+0x9 (/opt/app)
	    55d0a0001300 main+0x1c (/opt/app)

my app    70/71    [001]   100.000250100: sched:sched_switch: prev_comm=my app prev_pid=71 prev_prio=120 prev_state=S ==> next_comm=swapper/1 next_pid=0 next_prio=120
)";

inline const char* const kCsv = R"(ts,err,machine,source,kind,name,pid,tid,dur,args
1000,5,vm,app,span,a:b,1,2,30,"{""s"":""x,y""}"
2000,0,host,app,instant,c,1,2,,
)";

}  // namespace hvtrace::test

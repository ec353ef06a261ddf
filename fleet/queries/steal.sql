-- The VMs that lose most: to other work on their hosts (steal), and to their CPU quotas.
-- The percentage is of all the time that their vCPUs were recorded.
SELECT host, vm, steal_ns, quota_ns, recorded_ns,
       round(1e2 * (steal_ns + quota_ns) / recorded_ns, 1) AS lost_percent
FROM (SELECT host, machine AS vm,
             sum(CASE WHEN state = 'preempted' THEN dur ELSE 0 END) AS steal_ns,
             sum(CASE WHEN state = 'throttled' THEN dur ELSE 0 END) AS quota_ns,
             sum(dur) AS recorded_ns
      FROM vcpu_states
      GROUP BY host, machine) AS totals
ORDER BY steal_ns + quota_ns DESC, host, vm
LIMIT 100;

-- The worst neighbours: the VMs and host programs that kept other VMs waiting for a CPU.
-- A VM's own threads are left out, and so is the time in which an idle CPU was waking up.
SELECT host,
       CASE WHEN taken_by_vm IS NULL THEN 'process' ELSE 'vm' END AS kind,
       coalesce(taken_by_vm, taken_by, '(unnamed)') AS neighbour,
       count(DISTINCT machine) AS victims,
       sum(dur) AS taken_ns,
       max(dur) AS longest_ns
FROM vcpu_states
WHERE state = 'preempted' AND taken_by_pid IS NOT NULL
  AND (taken_by_vm <> machine OR (taken_by_vm IS NULL AND taken_by_pid <> 0))
GROUP BY 1, 2, 3
ORDER BY taken_ns DESC, host, kind, neighbour
LIMIT 100;

-- Exits from guests to KVM by reason, with the time that the hypervisor ran for them. A halt costs none.
SELECT exit_reason AS reason,
       sum(CASE WHEN begins_exit THEN 1 ELSE 0 END) AS exits,
       sum(CASE WHEN state = 'hypervisor' THEN dur ELSE 0 END) AS hypervisor_ns,
       count(DISTINCT host) AS hosts
FROM vcpu_states
WHERE exit_reason IS NOT NULL
GROUP BY exit_reason
ORDER BY hypervisor_ns DESC, reason;

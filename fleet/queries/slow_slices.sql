-- Slow slices by cause and host. `why` has given one answer for each name of slice on each machine of each trace.
-- `lost_ns` is what the cause cost the slowest slices together, and `first_in` how often it was the largest.
SELECT host, machine, name, kind, culprit,
       sum(dur * ranked) AS lost_ns,
       sum(CASE WHEN place = 1 THEN 1 ELSE 0 END) AS first_in,
       max(p99) AS worst_p99_ns
FROM (SELECT host, machine, name, kind, coalesce(culprit, '(none)') AS culprit, dur, ranked, place, p99
      FROM causes) AS answers
GROUP BY host, machine, name, kind, culprit
ORDER BY lost_ns DESC, host, machine, name, kind, culprit
LIMIT 100;

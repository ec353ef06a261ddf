-- How far each host's data can be trusted, the most doubtful first.
--   lost            records that are missing, and were counted
--   uncounted       sources that may have lost more than that
--   unbounded       sources with a record whose time has no bound
--   worst_err_ns    the widest bound of all others
--   undated         sources of traces whose wall clock has no bound, so that their dates may differ from other hosts'
SELECT host,
       sum(records_here) AS records,
       sum(lost_here) AS lost,
       sum(CASE WHEN count_is_known THEN 0 ELSE 1 END) AS uncounted,
       sum(breaks_here) AS clock_breaks,
       sum(CASE WHEN max_err IS NULL THEN 1 ELSE 0 END) AS unbounded,
       coalesce(max(max_err), 0) AS worst_err_ns,
       sum(CASE WHEN wall_err IS NULL THEN 1 ELSE 0 END) AS undated
FROM ledgers
GROUP BY host
ORDER BY lost DESC, uncounted DESC, worst_err_ns DESC, host;

-- Makes DuckDB views of the tables in the folder that $HVTRACE_TABLES names. Run it before a query:
--   duckdb -init duckdb.sql <queries/steal.sql
CREATE MACRO hvtrace_table(name) AS TABLE
  FROM read_parquet(getenv('HVTRACE_TABLES') || '/' || name || '/*/*/*.parquet',
                    hive_partitioning = true, hive_types = {'date': DATE, 'host': VARCHAR});

CREATE VIEW slices AS FROM hvtrace_table('slices');
CREATE VIEW vcpu_states AS FROM hvtrace_table('vcpu_states');
CREATE VIEW block_requests AS FROM hvtrace_table('block_requests');
CREATE VIEW device_commands AS FROM hvtrace_table('device_commands');
CREATE VIEW causes AS FROM hvtrace_table('causes');
CREATE VIEW ledgers AS FROM hvtrace_table('ledgers');

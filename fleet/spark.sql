-- Makes Spark views of the tables in the folder that $HVTRACE_TABLES names. Run it before a query:
--   spark-sql -i spark.sql -f queries/steal.sql
-- A host may have a name that looks like a number.
SET spark.sql.sources.partitionColumnTypeInference.enabled = false;

CREATE TEMPORARY VIEW slices USING parquet OPTIONS (path '${env:HVTRACE_TABLES}/slices');
CREATE TEMPORARY VIEW vcpu_states USING parquet OPTIONS (path '${env:HVTRACE_TABLES}/vcpu_states');
CREATE TEMPORARY VIEW block_requests USING parquet OPTIONS (path '${env:HVTRACE_TABLES}/block_requests');
CREATE TEMPORARY VIEW device_commands USING parquet OPTIONS (path '${env:HVTRACE_TABLES}/device_commands');
CREATE TEMPORARY VIEW causes USING parquet OPTIONS (path '${env:HVTRACE_TABLES}/causes');
CREATE TEMPORARY VIEW ledgers USING parquet OPTIONS (path '${env:HVTRACE_TABLES}/ledgers');

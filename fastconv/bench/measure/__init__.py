"""`fastconv bench`: choosing cases and backends, and timing each backend in its own process."""

"""A launcher that watches over its workers and brings their state back, for any backend."""

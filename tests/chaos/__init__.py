"""Runs groups of consumer processes on Apache Kafka under faults, and checks what they wrote."""

"""Long-lived consumers under constant trouble, watched for leaks: `python -m tests.soak`."""

"""The job that learns from datasets."""

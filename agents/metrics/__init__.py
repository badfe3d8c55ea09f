"""The metrics logger, and the measurements that training feeds it."""

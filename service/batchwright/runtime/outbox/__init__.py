"""Delivery of the messages that jobs have committed, with one sender for each kind of message."""

"""Other programs' model calls as traces: from logged requests, message lists and spans."""

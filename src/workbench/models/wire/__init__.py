"""Models on a server: its address and key, the attempts at a request, and retries."""

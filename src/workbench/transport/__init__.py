"""HTTP: the one place that makes clients, with their certificates, proxies and limits."""

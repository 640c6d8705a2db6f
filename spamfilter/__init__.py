"""A learning spam filter that sits between mail servers."""

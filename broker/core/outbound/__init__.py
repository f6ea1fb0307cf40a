"""Every HTTP request that Usher makes: guarded addresses, no cookies, bounded time and size."""

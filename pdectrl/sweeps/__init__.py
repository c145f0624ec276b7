"""One function on many cases, with the finished runs kept on disk."""

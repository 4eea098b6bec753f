"""What a search index stores, and how it stays right while its tensor changes."""

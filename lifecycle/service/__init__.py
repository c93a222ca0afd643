"""The use cases. Each module holds the rules of one, from its checks to its last write."""

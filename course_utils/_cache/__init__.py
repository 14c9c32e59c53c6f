"""What `CachedDataset` is made of: the format of its files, and how they are built and checked."""

"""Local files and S3: one backend for each scheme, with one `interface`, behind the `registry`."""

"""Local files and S3 behind one narrow interface."""

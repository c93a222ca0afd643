"""The backend for S3 and the servers that speak its protocol."""

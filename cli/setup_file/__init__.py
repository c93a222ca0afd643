"""The setup file: its fields, how it is read and written, and its schema."""

"""Finding out which directories the other tables point into."""

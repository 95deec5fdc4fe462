"""What a job's author sees."""

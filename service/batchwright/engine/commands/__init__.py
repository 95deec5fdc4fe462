"""What users and workers ask of the engine. Each command decides which events follow from it, or refuses."""

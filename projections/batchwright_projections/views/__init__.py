"""The views that users see, made from the stored rows and the events that they point to."""

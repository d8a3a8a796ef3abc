"""What lies behind a scene, for both fields and every export."""

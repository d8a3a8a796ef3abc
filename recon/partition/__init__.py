"""Training a large scene in parts. docs/large-scenes.md describes it."""

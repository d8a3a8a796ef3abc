"""Parts that the learners of both fields are built from."""

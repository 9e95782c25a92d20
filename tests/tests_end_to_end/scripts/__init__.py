"""Scripts that are drawn from ordinary parts, and must give on every core what they give on one CPU device."""

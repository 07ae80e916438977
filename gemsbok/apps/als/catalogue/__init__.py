"""Items' fields, and all that rankings do with them: filters, boosts, caps and placing."""

"""Tables: rows with named columns, whose types are inferred from a model's first rows."""

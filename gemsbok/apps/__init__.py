"""The built-in apps. Each uses only what `gemsbok.app` gives any app."""

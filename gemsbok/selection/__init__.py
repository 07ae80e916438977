"""Scores builds, chooses among their settings, and holds back bad ones, for every app."""

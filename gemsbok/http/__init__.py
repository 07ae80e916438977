"""The one HTTP port that services share."""

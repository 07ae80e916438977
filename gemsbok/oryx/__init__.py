"""What Oryx 2 leaves behind: its lines of text, and its configuration."""

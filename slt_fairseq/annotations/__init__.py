"""Long recordings with ELAN annotations or subtitles, read as timed sentences."""

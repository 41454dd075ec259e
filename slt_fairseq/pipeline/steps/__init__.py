"""Recipe steps: each fills one directory, and is redone only when its inputs or options change."""

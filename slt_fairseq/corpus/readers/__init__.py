"""One reader per corpus or published format. Each converts a download to a `Corpus`."""

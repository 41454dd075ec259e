"""Sources of new sentences, their filters and their audit."""

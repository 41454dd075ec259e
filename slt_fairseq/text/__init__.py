"""Tables, vocabularies, text normalisation and scoring conventions."""

"""The LLM client, its prompts and its three uses."""

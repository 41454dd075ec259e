"""The `slt` command: one module per subcommand, with `add_arguments` and `run`."""

"""The command-line interface, which is built from the registry in `qcog.commands`."""

"""Run the `qcog` command as `python -m qcog`."""

from qcog.cli.app import main

if __name__ == "__main__":
    main()
